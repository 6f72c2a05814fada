#include "task/stored_task.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "data/text.hpp"
#include "regrad/training.hpp"
#include "train/loss_options.hpp"
#include "train/losses.hpp"

namespace regrad {

NLOHMANN_JSON_SERIALIZE_ENUM(TextTask, {{TextTask::chat, "chat"},
                                        {TextTask::completion, "completion"},
                                        {TextTask::next_token, "next_token"},
                                        {TextTask::classification, "classification"},
                                        {TextTask::regression, "regression"},
                                        {TextTask::embedding, "embedding"}})

namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kTaskKey = "regrad.task";
constexpr const char* kClassesKey = "classes";
constexpr int kTaskVersion = 1;
constexpr std::array<std::string_view, 3> kHoldsNames = {"", "logits", "probabilities"};

// Each struct lists its fields once, for both directions.

void fields(Preprocessing::Table& table, const auto& field) {
  field("names", table.names);
  field("header", table.has_header);
  field("features", table.features);
  field("target", table.target);
}

void fields(Preprocessing::Images& images, const auto& field) {
  field("size", images.size);
  field("resize", images.resize);
  field("scale", images.scale);
  field("mean", images.mean);
  field("std", images.std);
}

void fields(Preprocessing::Scale& scale, const auto& field) {
  field("factor", scale.factor);
  field("integers", scale.of_integers);
}

void fields(Preprocessing::Text& text, const auto& field) {
  field("task", text.task);
  field("fields", text.fields);
  field("target", text.target);
  field("max_length", text.max_length);
  field("raw", text.raw);
}

void fields(Task& task, const auto& field) {
  field("classes", task.classes);
  field("table", task.preprocessing.table);
  field("images", task.preprocessing.images);
  field("scale", task.preprocessing.scale);
  field("text", task.preprocessing.text);
  field("target_array", task.preprocessing.target_array);
}

void fields(Loss::Term& term, const auto& field) {
  field("tensor", term.tensor);
  field("factor", term.weight);
  train::forEachOption(term, field);
}

template <class T>
concept HasFields = requires(T& value) { fields(value, [](const auto&, auto&) {}); };

/// A name need not be UTF-8, and is then a list of its bytes.
template <class T>
Json toJson(T& value) {
  if constexpr (std::same_as<T, std::string>) {
    const bool isUtf8 = data::validUtf8(value) == value.size();
    return isUtf8 ? Json(value) : Json(std::vector<uint8_t>(value.begin(), value.end()));
  } else if constexpr (requires { value.has_value(); }) {
    return value ? toJson(*value) : Json();
  } else if constexpr (std::ranges::range<T>) {
    Json list = Json::array();
    for (auto& item : value) list.push_back(toJson(item));
    return list;
  } else if constexpr (HasFields<T>) {
    Json object;
    fields(value, [&](const std::string& name, auto& member) {
      const Json own = toJson(member);
      if (!own.empty() && own != Json(std::string())) object[name] = own;
    });
    return object;
  } else {
    return value;
  }
}

template <class T>
void fromJson(const Json& json, T& value) {
  if constexpr (std::same_as<T, std::string>) {
    if (json.is_string()) return void(json.get_to(value));
    const auto bytes = json.get<std::vector<uint8_t>>();
    value.assign(bytes.begin(), bytes.end());
  } else if constexpr (requires { value.has_value(); }) {
    fromJson(json, value.emplace(typename T::value_type{}));
  } else if constexpr (requires { value.emplace_back(); }) {
    for (const Json& item : json) fromJson(item, value.emplace_back());
  } else if constexpr (HasFields<T>) {
    fields(value, [&](const std::string& name, auto& member) {
      if (json.contains(name)) fromJson(json.at(name), member);
    });
  } else {
    json.get_to(value);
  }
}

Loss::Term termFrom(const Json& json) {
  const auto& kinds = detail::named_losses();
  const auto name = json.at("name").get<std::string>(), holds = json.value("holds", std::string());
  const auto kind = std::ranges::find(kinds, name, [](const auto& k) { return k.name; });
  const auto* held = std::ranges::find(kHoldsNames, holds);
  require(kind != kinds.end() && held != kHoldsNames.end(), "its loss is not known");
  Loss::Term term{.options = kind->defaults,
                  .holds = static_cast<Loss::Term::Holds>(held - kHoldsNames.begin())};
  fromJson(json, term);
  return term;
}

std::string linesOf(const std::vector<std::string>& classes) {
  return fmt::format("{}", fmt::join(classes, "\n"));
}

}  // namespace

std::string textOf(const Task& task) {
  Json json = {{"version", kTaskVersion}};
  Task copy = task;
  if (const Json own = toJson(copy); !own.empty()) json.update(own);
  for (Loss::Term term : task.loss.terms()) {
    const auto isOwn = [&](const auto& k) { return k.defaults.index() == term.options.index(); };
    Json& entry = json["loss"].emplace_back();
    entry["name"] = std::ranges::find_if(detail::named_losses(), isOwn)->name;
    entry.update(toJson(term));
    if (term.holds != Loss::Term::Holds::unstated)
      entry["holds"] = kHoldsNames.at(static_cast<size_t>(term.holds));
  }
  return json.dump();
}

Task parseTask(const std::string& text) try {
  constexpr int kDeepest = 8;
  const Json json = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    require(depth < kDeepest, "it is nested too deeply");
    return true;
  });
  const auto version = json.at("version").get<int64_t>();
  require(version == kTaskVersion,
          "it has format version {}, and this release reads up to {}; upgrade Regrad", version,
          kTaskVersion);
  Task task{.isKept = true};
  fromJson(json, task);
  for (const Json& term : json.value("loss", Json::array()))
    task.loss = std::move(task.loss) + Loss(termFrom(term));
  if (const std::optional<Preprocessing::Table>& table = task.preprocessing.table) {
    for (const auto* places : {&table->features, &table->target}) {
      for (const size_t place : *places)
        require(place < table->names.size(), "its table has no column {}", place);
    }
  }
  return task;
} catch (const Json::exception& error) {
  fail("it is damaged: {}", error.what());
}

Task storedTask(const Model& model) {
  std::map<std::string, std::string> metadata = model.metadata();
  Task task;
  try {
    if (metadata.contains(kTaskKey)) task = parseTask(metadata[kTaskKey]);
  } catch (const Error& error) {
    fail(
        "cannot use the task in the model's metadata: {}. with_metadata({{\"{}\": \"\"}}) drops it",
        error.what(), kTaskKey);
  }
  // The lines are for people to read and to edit, but cannot hold a name with a line break.
  if (metadata[kClassesKey] == linesOf(task.classes)) return task;
  task.classes.clear();
  std::istringstream lines(metadata[kClassesKey]);
  for (std::string word; std::getline(lines, word);) task.classes.push_back(word);
  // Other programs use the key for a count or a list on one line.
  if (task.classes.size() < 2) task.classes.clear();
  return task;
}

Model withTask(const Model& model, const Task& task) {
  std::map<std::string, std::string> entries = {{kTaskKey, task.isKept ? textOf(task) : ""}};
  // What another program keeps under that key stays, if there are no classes to write or to drop.
  if (!task.classes.empty() || !storedTask(model).classes.empty())
    entries[kClassesKey] = linesOf(task.classes);
  return model.with_metadata(entries);
}

Preprocessing detail::stored_preprocessing(const Model& model) {
  return storedTask(model).preprocessing;
}

std::string detail::stored_task(const Model& model) {
  const Task task = storedTask(model);
  return task.isKept ? textOf(task) : "";
}

}  // namespace regrad
