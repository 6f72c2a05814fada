#include "trainer/stored_file.hpp"

#include <re2/re2.h>

#include "comm/votes.hpp"
#include "model/model_access.hpp"
#include "model/saving.hpp"
#include "task/stored_task.hpp"
#include "trainer/lora_targets.hpp"

namespace regrad {
namespace {

constexpr const char* kVersion = "2";

/// The factors mean something else under another alpha, and their shapes do not show that.
std::string describeLora(const TrainingState& state) {
  const std::optional<LoRA>& lora = state.options.lora;
  if (!lora) return "";
  std::string text = fmt::format("rank={}, alpha={}", lora->rank, lora->alpha);
  for (const auto& [name, rank] : lora->rank_pattern)
    text += fmt::format(", rank[{}]={}", name, rank);
  for (const auto& [name, alpha] : lora->alpha_pattern)
    text += fmt::format(", alpha[{}]={}", name, alpha);
  return text;
}

/// A file without a fingerprint, as an adapter of version 1 is, passes.
bool isSameModel(const TrainingState& state, StoredFile& reader) {
  const std::string stored = reader.text("model");
  if (stored.empty()) return true;
  return reader.isVersion1()
             ? stored == state.mapped.guard([&] { return firstFingerprintOf(state.model); })
             : state.fingerprint.matches(stored);
}

/// The inverse of `describeLora`.
std::optional<LoRA> loraDescribed(const std::string& text) {
  LoRA lora;
  re2::StringPiece rest = text;
  if (!RE2::Consume(&rest, "rank=([^,]+), alpha=([^,]+)", &lora.rank, &lora.alpha)) return {};
  std::string name;
  for (int64_t rank = 0; RE2::Consume(&rest, R"(, rank\[(.*?)\]=([^,]+))", &name, &rank);)
    lora.rank_pattern[name] = rank;
  for (double alpha = 0; RE2::Consume(&rest, R"(, alpha\[(.*?)\]=([^,]+))", &name, &alpha);)
    lora.alpha_pattern[name] = alpha;
  return lora;
}

/// The session's options, with the adapters and the other trained weights of a file.
TrainingOptions optionsHolding(const TrainingState& state, LoRA lora,
                               const std::set<std::string>& held) {
  constexpr std::string_view kOfA = ".lora_A", kOfB = ".lora_B";
  TrainingOptions options = state.options;
  for (const std::string& name : held) {
    const bool isNew = ModelAccess::file(state.model.given()).findInitializer(name) == nullptr;
    if (isNew && name.ends_with(kOfB)) {
      lora.targets.push_back(name.substr(0, name.size() - kOfB.size()));
    } else if (!(isNew && name.ends_with(kOfA)) &&
               std::ranges::count(state.model.statistics(), name, &Variable::name) == 0) {
      if (!options.train) options.train.emplace();
      options.train->push_back(name);
    }
  }
  lora.dropout = options.lora.value_or(lora).dropout;
  options.lora = std::move(lora);
  return options;
}

/// A state of the same model that trains what the file holds, with the session's options, or with
/// the file's own where `mayDiffer`. Null where `state` does, or none can.
std::shared_ptr<TrainingState> stateFor(const TrainingState& state, StoredFile& reader,
                                        const std::set<std::string>& held, bool mayDiffer) {
  const std::string lora = reader.text("lora");
  const auto fits = [&](const TrainingState& one) {
    return describeLora(one) == lora && one.model.variables() == held && isSameModel(one, reader);
  };
  if (fits(state)) return nullptr;
  std::vector<TrainingOptions> candidates;
  if (describeLora(state) == lora) candidates.push_back(state.options);
  if (const std::optional<LoRA> own = loraDescribed(lora); own && mayDiffer)
    candidates.push_back(optionsHolding(state, *own, held));
  for (const TrainingOptions& options : candidates) {
    for (const bool has_source_parameters : {false, true}) {
      const StoredChoice choice{held, has_source_parameters};
      try {
        auto other =
            std::make_shared<TrainingState>(state.model.given(), options, state.world, &choice);
        if (fits(*other)) return other;
      } catch (const Error&) {
        continue;  // reading into `state` will say what differs
      }
    }
  }
  return nullptr;
}

}  // namespace

StoredFile::StoredFile(const std::filesystem::path& path, const std::string& format)
    : path_(path.string()), file_(data::readSafetensors(path)) {
  require(text("format") == format, "'{}' is {}, not a {}", path_,
          text("format").starts_with("regrad") ? "a " + text("format") : "a safetensors file",
          format);
  require(isVersion1() || text("version") == kVersion,
          "'{}' has format version {}, and this release reads up to {}; upgrade Regrad", path_,
          text("version"), kVersion);
}

std::optional<Task> StoredFile::task() {
  if (text("task").empty()) return std::nullopt;
  try {
    return parseTask(text("task"));
  } catch (const Error& error) {
    fail("cannot use the task in '{}': {}", path_, error.what());
  }
}

std::optional<std::string> StoredFile::nameUnder(const std::string& prefix) const {
  const auto found = file_.tensors.lower_bound(prefix);
  if (found == file_.tensors.end() || !found->first.starts_with(prefix)) return std::nullopt;
  return found->first;
}

std::set<std::string> StoredFile::namesUnder(const std::string& prefix) const {
  std::set<std::string> names;
  for (const auto& [name, tensor] : file_.tensors) {
    if (name.starts_with(prefix)) names.insert(name.substr(prefix.size()));
  }
  return names;
}

StoredFile StoredFile::split(const std::string& prefix) {
  StoredFile part;
  part.path_ = path_;
  while (const std::optional<std::string> name = nameUnder(prefix))
    part.file_.tensors.insert(file_.tensors.extract(*name));
  return part;
}

Tensor StoredFile::take(const std::string& name, DType dtype, const std::optional<Ints>& shape) {
  if (!has(name)) refuse(fmt::format("it lacks '{}'", name));
  Tensor tensor = file_.tensors.extract(name).mapped();
  const Ints expected = shape.value_or(Ints{tensor.size()});
  if (tensor.dtype() != dtype || tensor.shape() != expected) {
    refuse(fmt::format("its '{}' is {}{}, not {}{}", name, dtype_name(tensor.dtype()),
                       toString(tensor.shape()), dtype_name(dtype), toString(expected)));
  }
  return tensor;
}

int64_t StoredFile::count(const std::string& name) {
  constexpr int64_t kMost = int64_t{1} << 60;
  const auto value = scalar<int64_t>(name);
  if (value < 0 || value > kMost) refuse(fmt::format("its '{}' is {}", name, value));
  return value;
}

void StoredFile::finish(std::optional<std::string_view> later) const {
  for (const auto& [name, tensor] : file_.tensors) {
    if (!later || !name.starts_with(*later))
      refuse(fmt::format("nothing here takes its '{}'", name));
  }
}

void StoredFile::refuse(const std::string& cause) const {
  fail("'{}' does not fit this session: {}; use the model and the options that it was made with",
       path_, cause);
}

std::optional<Task> taskStoredIn(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return std::nullopt;
  try {
    data::Metadata metadata;
    data::locateSafetensors(readFile(path), &metadata);
    return metadata.contains("task") ? std::optional(parseTask(metadata["task"])) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void writeStoredFile(const TrainingState& state, const Task& task,
                     const std::filesystem::path& path, const std::string& format,
                     const Tensors& tensors) {
  data::Metadata metadata = {
      {"format", format}, {"version", kVersion}, {"model", state.fingerprint.text()}};
  if (state.options.lora) metadata["lora"] = describeLora(state);
  if (task.isKept) metadata["task"] = textOf(task);
  comm::onFirstRank(state.world, subjectOf(path),
                    [&] { data::writeSafetensors(path, tensors, metadata); });
}

std::shared_ptr<TrainingState> readStoredFile(
    const TrainingState& state, const std::filesystem::path& path, const std::string& format,
    const std::string& prefix, FunctionRef<void(const TrainingState&, StoredFile&)> read) {
  std::shared_ptr<TrainingState> other;
  const std::string call = "the loading of a " + format;
  comm::together(state.world, call, [] {});
  const comm::Ballots files = comm::vote(state.world, call, [&] {
    StoredFile reader(path, format);
    const std::string lora = reader.text("lora");
    const bool isOpen =
        format == kAdapterFormat && state.options.lora && isLeftOpen(*state.options.lora);
    other = stateFor(state, reader, reader.namesUnder(prefix), isOpen);
    if (!other && lora != describeLora(state)) {
      reader.refuse(lora.empty() ? "it has no adapters" : "its adapters are LoRA(" + lora + ")");
    }
    read(other ? *other : state, reader);
    reader.finish();
    if (!other && !isSameModel(state, reader)) reader.refuse("it was made from another model");
    return comm::Ballot{fmt::format("'{}' with the checksum {}", format, reader.text("crc32"))};
  });
  comm::requireAlike(files, "the ranks read different files");
  return other;
}

}  // namespace regrad
