#include "model/sources/settings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.hpp"
#include "base/file.hpp"
#include "model/sources/layout.hpp"

namespace regrad {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// A file of settings, which may be missing.
class Config {
 public:
  explicit Config(fs::path path) : path_(std::move(path)) {
    if (!isFile(path_)) return;
    const Bytes bytes = readFile(path_);
    const std::string_view text(reinterpret_cast<const char*>(bytes.span.data()),
                                bytes.span.size());
    // Python writes these for some settings, though JSON has no such numbers.
    const std::regex unbounded(R"(([:,\[]\s*)(-?Infinity|NaN)\b)");
    json_ = Json::parse(text, nullptr, false);
    if (json_.is_discarded())
      json_ =
          Json::parse(std::regex_replace(std::string(text), unbounded, "$1null"), nullptr, false);
    require(json_.is_object(), "'{}' does not hold a JSON object", path_.string());
  }

  /// Sets `target` if the file has a value at `place`, such as "/search/top_k".
  template <class T>
  void read(const std::string& place, T& target) const {
    const Json::json_pointer pointer(place);
    if (!json_.contains(pointer) || json_.at(pointer).is_null()) return;
    require(take(json_.at(pointer), target), "'{}' has a value of the wrong type for '{}'",
            path_.string(), pointer.back());
  }

  Json& json() { return json_; }

 private:
  static bool take(const Json& json, bool& to) { return json.is_boolean() && (to = json, true); }
  static bool take(const Json& json, double& to) { return json.is_number() && (to = json, true); }
  static bool take(const Json& json, int64_t& to) {
    return json.is_number_integer() && (to = json, true);
  }
  static bool take(const Json& json, std::string& to) {
    return json.is_string() && (json.get_to(to), true);
  }
  static bool take(const Json& json, std::optional<int64_t>& to) {
    return take(json, to.emplace());
  }
  /// One token, or a list.
  static bool take(const Json& json, Tokens& to) {
    to.clear();
    return std::all_of(json.begin(), json.end(),
                       [&](const Json& token) { return take(token, to.emplace_back()); });
  }

  fs::path path_;
  Json json_ = Json::object();
};

/// None, where transformers has only numbered them.
std::vector<std::string> classesIn(const Config& config) {
  std::vector<std::string> classes;
  for (;;) {
    std::string name;
    config.read(fmt::format("/id2label/{}", classes.size()), name);
    if (name.empty()) return classes;
    if (name == fmt::format("LABEL_{}", classes.size())) return {};
    classes.push_back(name);
  }
}

}  // namespace

// Later files overrule earlier ones.
Settings settingsIn(const fs::path& folder) {
  Settings settings{.temperature = 1};
  bool samples = false;
  const auto readFrom = [&](const Config& config, const std::string& model,
                            const std::string& search) {
    config.read(model + "/eos_token_id", settings.stop);
    config.read(model + "/decoder_start_token_id", settings.startToken);
    config.read(model + "/forced_bos_token_id", settings.forcedToken);
    config.read(search + "/do_sample", samples);
    config.read(search + "/temperature", settings.temperature);
    config.read(search + "/top_p", settings.topP);
    config.read(search + "/top_k", settings.topK);
    config.read(search + "/repetition_penalty", settings.repetitionPenalty);
  };
  const Config model(folder / "config.json"), genai(folder / "genai_config.json");
  readFrom(model, "", "");
  readFrom(Config(folder / "generation_config.json"), "", "");
  readFrom(genai, "/model", "/search");
  if (!samples) settings.temperature = 0;
  // That is how GenAI's builder says "greedy", and would leave a user's temperature without effect.
  if (!samples && settings.topK == 1) settings.topK = 0;

  genai.read("/model/type", settings.modelType);
  model.read("/model_type", settings.modelType);
  model.read("/pad_token_id", settings.pad);
  // T5 states a number of positions, but its own are relative.
  model.read("/is_encoder_decoder", settings.hasEncoder);
  if (!settings.hasEncoder) model.read("/n_positions", settings.context);
  model.read("/max_position_embeddings", settings.context);
  genai.read("/model/context_length", settings.context);
  if (settings.context <= 0) settings.context.reset();

  std::string rotation;
  for (const char* place :
       {"/rope_scaling/type", "/rope_scaling/rope_type", "/rope_parameters/rope_type"})
    model.read(place, rotation);
  if (rotation == "longrope") model.read("/original_max_position_embeddings", settings.longFrom);
  if (settings.longFrom < INT64_MAX && settings.longFrom) ++*settings.longFrom;

  const Config pooling(folder / "1_Pooling/config.json");
  pooling.read("/pooling_mode_cls_token", settings.poolsFirst);
  pooling.read("/pooling_mode_lasttoken", settings.poolsLast);
  std::string mode;
  pooling.read("/pooling_mode", mode);
  settings.poolsFirst |= mode == "cls";
  settings.poolsLast |= mode == "lasttoken";
  settings.classes = classesIn(model);
  return settings;
}

std::string decoderNamedIn(const fs::path& folder) {
  std::string named;
  Config(folder / "genai_config.json").read("/model/decoder/filename", named);
  const fs::path relative = named;
  require(!relative.has_root_path() && std::ranges::count(relative, "..") == 0,
          "genai_config.json names '{}', which is outside '{}'", named, folder.string());
  return named;
}

std::string configWithClasses(const fs::path& config, const std::vector<std::string>& classes) {
  Json json = Config(config).json();
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) json.erase(key);
  for (size_t i = 0; i < classes.size(); ++i) {
    json["id2label"][std::to_string(i)] = classes[i];
    json["label2id"][classes[i]] = i;
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace regrad
