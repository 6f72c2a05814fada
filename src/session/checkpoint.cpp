#include "session/checkpoint.hpp"

#include <cmath>
#include <cstring>

#include "data/safetensors.hpp"

namespace regrad {
namespace session {
namespace {

constexpr const char* kVersion = "1";
constexpr const char* kCheckpoint = "regrad checkpoint";
constexpr const char* kAdapter = "regrad adapter";
constexpr const char* kBest = "best:";
constexpr const char* kHistory = "fit:history:";
/// In the history, for an epoch that lacks a metric which others have.
constexpr double kUnmeasured = -HUGE_VAL;

template <class T>
Tensor scalarOf(T value) {
  return Tensor::copy_of({&value, {}});
}

template <class T>
Tensor vectorOf(const std::vector<T>& values) {
  return Tensor::copy_of({values.data(), {std::ssize(values)}});
}

/// A file of ours, whose tensors are taken out as they are understood.
class Reader {
 public:
  Reader(const std::filesystem::path& path, const std::string& format)
      : path_(path.string()), file_(data::readSafetensors(path)) {
    require(text("format") == format, "'{}' is {}, not a {}", path_,
            text("format").starts_with("regrad") ? "a " + text("format") : "a safetensors file",
            format);
    require(text("version") == kVersion,
            "'{}' has format version {}, and this release reads up to {}; upgrade Regrad", path_,
            text("version"), kVersion);
  }

  std::string text(const std::string& key) { return file_.metadata[key]; }
  bool has(const std::string& name) const { return file_.tensors.contains(name); }

  /// The first name left that begins so.
  std::optional<std::string> nameUnder(const std::string& prefix) const {
    const auto found = file_.tensors.lower_bound(prefix);
    if (found == file_.tensors.end() || !found->first.starts_with(prefix)) return std::nullopt;
    return found->first;
  }

  /// With no shape, a vector of any length.
  Tensor take(const std::string& name, DType dtype, const std::optional<Ints>& shape) {
    if (!has(name)) refuse(fmt::format("it lacks '{}'", name));
    Tensor tensor = file_.tensors.extract(name).mapped();
    const Ints expected = shape.value_or(Ints{tensor.size()});
    if (tensor.dtype() != dtype || tensor.shape() != expected) {
      refuse(fmt::format("its '{}' is {}{}, not {}{}", name, dtype_name(tensor.dtype()),
                         toString(tensor.shape()), dtype_name(dtype), toString(expected)));
    }
    return tensor;
  }

  /// In the form that the session keeps.
  Tensor take(const std::string& name, const Variable& variable) {
    return variable.toKept(take(name, variable.keptType(), variable.shape));
  }

  template <class T>
  T scalar(const std::string& name) {
    return take(name, dtype_of<T>(), Ints()).template values<T>()[0];
  }

  template <class T>
  std::vector<T> list(const std::string& name, const std::optional<Ints>& shape = {}) {
    const Tensor tensor = take(name, dtype_of<T>(), shape);
    return {tensor.values<T>().begin(), tensor.values<T>().end()};
  }

  int64_t count(const std::string& name) {
    constexpr int64_t kMost = int64_t{1} << 60;
    const auto value = scalar<int64_t>(name);
    if (value < 0 || value > kMost) refuse(fmt::format("its '{}' is {}", name, value));
    return value;
  }

  void finish() const {
    if (const auto name = nameUnder("")) refuse(fmt::format("nothing here takes its '{}'", *name));
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    fail("'{}' does not fit this session: {}; use the model and the options that it was made with",
         path_, cause);
  }

 private:
  std::string path_;
  data::Safetensors file_;
};

/// Visits the key of each tensor in the state that has the shape of a variable.
void forEachSlot(const Trainer& trainer, bool accumulating,
                 FunctionRef<void(const std::string&, const Variable&)> visit) {
  for (size_t i = 0; i < trainer.weights.size(); ++i) {
    const Variable& weight = trainer.weights[i];
    visit(weight.key(), weight);
    for (const std::string& slot : trainer.updater.slotsOf(i)) visit(weight.key(slot), weight);
    if (!accumulating) continue;
    for (const std::string& slot : trainer.accumulator->slots()) visit(weight.key(slot), weight);
  }
  for (const Variable& statistic : trainer.statistics) visit(statistic.key(), statistic);
}

/// The keys of the other tensors in the state that are stored as they are.
std::vector<std::string> plainKeys(bool accumulating) {
  std::vector<std::string> keys = {LossScale::kScale, LossScale::kAge};
  if (accumulating) keys.insert(keys.end(), {Accumulator::kCounts, Accumulator::kReached});
  return keys;
}

constexpr std::pair<const char*, int64_t RunRecord::*> kRunCounts[] = {
    {"fit:pass", &RunRecord::pass},   {"fit:epochs", &RunRecord::epochs},
    {"fit:rows", &RunRecord::rows},   {"fit:batch_size", &RunRecord::batchSize},
    {"fit:batch", &RunRecord::batch}, {"fit:steps", &RunRecord::steps},
};

void writeRecord(const RunRecord& record, Tensors& tensors) {
  for (const auto& [name, count] : kRunCounts) tensors[name] = scalarOf(record.*count);
  tensors["fit:over"] = scalarOf<uint8_t>(record.isOver ? 1 : 0);
  tensors["fit:tally"] = vectorOf(record.tally);
  tensors["fit:ends"] = vectorOf(record.ends);
  tensors["fit:curve"] = vectorOf(record.curve);
  std::map<std::string, std::vector<double>> columns;
  for (size_t epoch = 0; epoch < record.history.size(); ++epoch) {
    for (const auto& [name, value] : record.history[epoch]) {
      columns.try_emplace(name, record.history.size(), kUnmeasured).first->second[epoch] = value;
    }
  }
  for (const auto& [name, column] : columns) tensors[kHistory + name] = vectorOf(column);
}

RunRecord readRecord(Reader& reader) {
  RunRecord record;
  if (!reader.nameUnder("fit:")) return record;
  for (const auto& [name, count] : kRunCounts) record.*count = reader.count(name);
  record.isOver = reader.scalar<uint8_t>("fit:over") != 0;
  record.tally = reader.list<double>("fit:tally");
  record.ends = reader.list<int64_t>("fit:ends");
  record.curve = reader.list<double>("fit:curve", Ints{ceilDiv(record.steps, record.stride())});
  record.history.resize(record.ends.size());
  while (const std::optional<std::string> name = reader.nameUnder(kHistory)) {
    const std::vector<double> column = reader.list<double>(*name, Ints{std::ssize(record.ends)});
    for (size_t epoch = 0; epoch < column.size(); ++epoch) {
      if (column[epoch] == kUnmeasured) continue;
      record.history[epoch][name->substr(std::strlen(kHistory))] = column[epoch];
    }
  }
  for (const Metrics& metrics : record.history) {
    if (!metrics.contains("loss")) reader.refuse("an epoch of its history has no loss");
  }
  return record;
}

/// The factors mean something else under another alpha, and their shapes do not show that.
std::string describeLora(const Trainer& trainer) {
  const std::optional<LoRA>& lora = trainer.options.lora;
  return lora ? fmt::format("rank={}, alpha={}", lora->rank, lora->alpha) : "";
}

void write(const Trainer& trainer, const std::filesystem::path& path, const std::string& format,
           const Tensors& tensors) {
  data::Metadata metadata = {{"format", format}, {"version", kVersion}};
  if (trainer.options.lora) metadata["lora"] = describeLora(trainer);
  data::writeSafetensors(path, tensors, metadata);
}

Reader open(const Trainer& trainer, const std::filesystem::path& path, const std::string& format) {
  Reader reader(path, format);
  const std::string lora = reader.text("lora");
  if (lora != describeLora(trainer)) {
    reader.refuse(lora.empty() ? "it has no adapters" : "its adapters are LoRA(" + lora + ")");
  }
  return reader;
}

}  // namespace

void saveCheckpoint(const Trainer& trainer, const std::filesystem::path& path) {
  const std::map<std::string, Tensor>& state = trainer.engine.state;
  Tensors tensors = {{"state:updates", scalarOf(trainer.updater.updates())},
                     {"state:pending", scalarOf(trainer.pending)},
                     {"state:seed", scalarOf(trainer.seed)}};
  if (const auto lr = trainer.updater.lrSetByHand()) tensors["state:lr"] = scalarOf(*lr);
  for (const std::string& key : plainKeys(trainer.pending > 0)) tensors[key] = state.at(key);
  forEachSlot(trainer, trainer.pending > 0, [&](const std::string& key, const Variable& variable) {
    tensors[key] = variable.inFileOrder(state.at(key));
    const auto best = trainer.record.best.find(key);
    if (best != trainer.record.best.end())
      tensors[kBest + key] = variable.inFileOrder(best->second);
  });
  writeRecord(trainer.record, tensors);
  write(trainer, path, kCheckpoint, tensors);
}

void loadCheckpoint(Trainer& trainer, const std::filesystem::path& path) {
  Reader reader = open(trainer, path, kCheckpoint);
  const int64_t updates = reader.count("state:updates");
  const int64_t pending = reader.count("state:pending");
  const auto seed = reader.scalar<uint64_t>("state:seed");
  if (pending >= trainer.options.accumulate) {
    reader.refuse(fmt::format("it has accumulated {} steps toward an update", pending));
  }
  const bool hasLr = reader.has("state:lr");
  const double lr = hasLr ? reader.scalar<double>("state:lr") : 0;
  RunRecord record = readRecord(reader);
  Tensors kept;
  for (const std::string& key : plainKeys(pending > 0)) {
    const Tensor& like = trainer.engine.state.at(key);
    kept[key] = reader.take(key, like.dtype(), like.shape());
  }
  const auto scale = kept.at(LossScale::kScale).item<float>();
  if (scale <= 0 || !std::isfinite(scale))
    reader.refuse(fmt::format("its loss scale is {}", scale));
  forEachSlot(trainer, pending > 0, [&](const std::string& key, const Variable& variable) {
    kept[key] = reader.take(key, variable);
    if (reader.has(kBest + key)) record.best[key] = reader.take(kBest + key, variable);
  });
  reader.finish();

  if (hasLr) trainer.updater.setLr(lr);  // the last thing that can throw
  if (trainer.accumulator) trainer.accumulator->clear();
  for (const auto& [key, tensor] : kept) trainer.overwrite(key, tensor);
  trainer.engine.randomKey()[1] = updates;
  trainer.pending = pending;
  trainer.seed = seed;
  trainer.record = std::move(record);
}

}  // namespace session

using namespace session;

void TrainingSession::save_checkpoint(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->engine.mutex);
  saveCheckpoint(*state_, path);
}

void TrainingSession::load_checkpoint(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->engine.mutex);
  loadCheckpoint(*state_, path);
}

void TrainingSession::save_adapter(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->engine.mutex);
  require(state_->options.lora.has_value(), "the session has no adapters; make it with lora=");
  Tensors tensors;
  const auto add = [&](const Variable& variable, const std::string& slot) {
    tensors[variable.name] = variable.inFileOrder(state_->engine.state.at(variable.key(slot)));
  };
  for (const Variable& weight : state_->weights) add(weight, state_->inferenceSlot());
  for (const Variable& statistic : state_->statistics) add(statistic, "weight");
  write(*state_, path, kAdapter, tensors);
}

void TrainingSession::load_adapter(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->engine.mutex);
  Reader reader = open(*state_, path, kAdapter);
  Tensors kept;
  for (const Variable& weight : state_->weights) {
    const Tensor factor = kept[weight.key()] = reader.take(weight.name, weight);
    kept[weight.key(state_->inferenceSlot())] = factor;
  }
  for (const Variable& statistic : state_->statistics) {
    kept[statistic.key()] = reader.take(statistic.name, statistic);
  }
  reader.finish();
  for (const auto& [key, tensor] : kept) state_->overwrite(key, tensor);
}

}  // namespace regrad
