#include "session/checkpoint.hpp"

#include <cmath>
#include <cstring>

#include "base/element.hpp"
#include "data/safetensors.hpp"
#include "regrad/data.hpp"
#include "session/saving.hpp"

namespace regrad {
namespace session {
namespace {

constexpr const char* kVersion = "2";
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
    require(isVersion1() || text("version") == kVersion,
            "'{}' has format version {}, and this release reads up to {}; upgrade Regrad", path_,
            text("version"), kVersion);
  }

  std::string text(const std::string& key) { return file_.metadata[key]; }
  bool isVersion1() { return text("version") == "1"; }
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

  /// Throws if a tensor is left, but for those whose names begin with `later`.
  void finish(std::optional<std::string_view> later = {}) const {
    for (const auto& [name, tensor] : file_.tensors) {
      if (!later || !name.starts_with(*later))
        refuse(fmt::format("nothing here takes its '{}'", name));
    }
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
  std::vector<std::string> keys = {LossScale::kScale, LossScale::kAge, Updater::kSteps};
  if (accumulating) keys.insert(keys.end(), {Accumulator::kCounts, Accumulator::kReached});
  return keys;
}

/// A tensor of the state that has an element for each weight is stored in the order of their names,
/// which a program that saves the model anew cannot change. Others stay as they are.
Tensor reordered(const Trainer& trainer, const std::string& key, const Tensor& tensor,
                 bool toNames) {
  if (key != Updater::kSteps && key != Accumulator::kReached) return tensor;
  Ints order = sequence(0, tensor.size());
  std::ranges::sort(order, {},
                    [&](int64_t i) { return std::string_view(trainer.weights[i].name); });
  if (!toNames) order = inverse(order);
  Tensor result(tensor.dtype(), tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    storeElement(tensor.dtype(), result.mutable_data(), i, elementOf<double>(tensor, order[i]));
  }
  return result;
}

constexpr std::pair<const char*, int64_t RunRecord::*> kRunCounts[] = {
    {"fit:pass", &RunRecord::pass},   {"fit:epochs", &RunRecord::epochs},
    {"fit:rows", &RunRecord::rows},   {"fit:batch_size", &RunRecord::batchSize},
    {"fit:batch", &RunRecord::batch}, {"fit:steps", &RunRecord::steps},
};

void writeRecord(const RunRecord& record, Tensors& tensors) {
  for (const auto& [name, count] : kRunCounts) tensors[name] = scalarOf(record.*count);
  tensors["fit:over"] = scalarOf<uint8_t>(record.isOver ? 1 : 0);
  if (const std::optional<DataMarks>& m = record.marks) {
    tensors["fit:data"] =
        vectorOf<uint64_t>({m->whole, m->firstBatch, m->firstPass, m->secondPass});
  }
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
  record.hasCheckpoint = true;
  record.isOver = reader.scalar<uint8_t>("fit:over") != 0;
  if (reader.has("fit:data")) {
    const std::vector<uint64_t> marks = reader.list<uint64_t>("fit:data", Ints{4});
    record.marks = {marks[0], marks[1], marks[2], marks[3]};
  }
  record.tally = reader.list<double>("fit:tally");
  record.ends = reader.list<int64_t>("fit:ends");
  record.curve = reader.list<double>("fit:curve", Ints{ceilDiv(record.steps, record.stride())});
  std::vector<Metrics> history(record.ends.size());
  while (const std::optional<std::string> name = reader.nameUnder(kHistory)) {
    const std::vector<double> column = reader.list<double>(*name, Ints{std::ssize(record.ends)});
    for (size_t epoch = 0; epoch < column.size(); ++epoch) {
      if (column[epoch] == kUnmeasured) continue;
      history[epoch][name->substr(std::strlen(kHistory))] = column[epoch];
    }
  }
  for (Metrics& metrics : history) {
    if (!metrics.contains("loss")) reader.refuse("an epoch of its history has no loss");
    record.addToHistory(std::move(metrics));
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
  data::Metadata metadata = {{"format", format},
                             {"version", kVersion},
                             {"model", trainer.provenance.fingerprint().text()}};
  if (trainer.options.lora) metadata["lora"] = describeLora(trainer);
  comm::onFirstRank(trainer.world, subjectOf(path),
                    [&] { data::writeSafetensors(path, tensors, metadata); });
}

/// A file without a fingerprint, as an adapter of version 1 is, passes.
void requireSameModel(const Trainer& trainer, Reader& reader) {
  const std::string stored = reader.text("model");
  if (stored.empty()) return;
  const bool isSame =
      reader.isVersion1()
          ? stored == trainer.provenance.mapped().guard([&] { return firstFingerprintOf(trainer); })
          : trainer.provenance.fingerprint().matches(stored);
  if (!isSame) reader.refuse("it was made from another model");
}

Reader open(const Trainer& trainer, const std::filesystem::path& path, const std::string& format) {
  Reader reader(path, format);
  const std::string lora = reader.text("lora");
  if (lora != describeLora(trainer)) {
    reader.refuse(lora.empty() ? "it has no adapters" : "its adapters are LoRA(" + lora + ")");
  }
  return reader;
}

/// Has each rank read the file with `read`, once rank 0 has written all that it was asked to.
void readOnAllRanks(const Trainer& trainer, const std::filesystem::path& path,
                    const std::string& format, FunctionRef<void(Reader&)> read) {
  const std::string call = "the loading of a " + format;
  comm::together(trainer.world, call, [] {});
  const comm::Ballots files = comm::vote(trainer.world, call, [&] {
    Reader reader = open(trainer, path, format);
    read(reader);
    reader.finish();
    requireSameModel(trainer, reader);
    return comm::Ballot{fmt::format("'{}' with the checksum {}", format, reader.text("crc32"))};
  });
  comm::requireAlike(files, "the ranks read different files");
}

/// Whether each rank holds its own sums of gradients under this key.
bool isAccumulated(const Trainer& trainer, const std::string& key) {
  if (!trainer.accumulator) return false;
  const auto isSlot = [&](const std::string& slot) { return key.starts_with(slot + ":"); };
  return key == Accumulator::kCounts || key == Accumulator::kReached ||
         std::ranges::any_of(trainer.accumulator->slots(), isSlot);
}

/// A tensor of the state as one process would hold it, where that has the shape `shape`.
Tensor joined(const Trainer& trainer, const std::string& key, const Ints& shape) {
  const Tensor& own = trainer.engine.state.at(key);
  const std::optional<comm::Range> shard = trainer.updater.shardIn(key);
  if (!trainer.replicas || !(shard || isAccumulated(trainer, key))) return own;
  const Tensor term = isFloat(own.dtype()) ? own : convert(own, DType::float64);
  Tensor all = Tensor::zeros(term.dtype(), shape);
  std::copy_n(static_cast<const std::byte*>(term.data()), term.nbytes(),
              comm::bufferOf(all).data() + bytesOf(term.dtype(), shard ? shard->begin : 0));
  comm::allReduce(trainer.world, all);
  if (isFloat(own.dtype())) return all;
  for (double& count : all.mutable_values<double>()) count = std::min(count, 1.0);
  return convert(all, own.dtype());
}

Checkpoint readContents(const Trainer& trainer, Reader& reader) {
  Checkpoint c{reader.count("state:updates"), reader.count("state:pending"),
               reader.scalar<uint64_t>("state:seed")};
  if (c.pending >= trainer.options.accumulate) {
    reader.refuse(fmt::format("it has accumulated {} steps toward an update", c.pending));
  }
  if (reader.has("state:lr")) c.lr = reader.scalar<double>("state:lr");
  c.record = readRecord(reader);
  forEachSlot(trainer, c.pending > 0, [&](const std::string& key, const Variable& variable) {
    c.kept[key] = reader.take(key, variable);
    if (reader.has(kBest + key)) c.record.best[key] = reader.take(kBest + key, variable);
  });
  reader.finish("state:");
  for (const std::string& key : plainKeys(c.pending > 0)) {
    const Tensor& like = trainer.engine.state.at(key);
    if (reader.isVersion1() && key == Updater::kSteps) {  // all weights had one count
      c.kept[key] = vectorOf(std::vector<double>(like.size(), static_cast<double>(c.updates)));
      continue;
    }
    const Tensor stored = reader.take(key, like.dtype(), like.shape());
    c.kept[key] = reader.isVersion1() ? stored : reordered(trainer, key, stored, false);
  }
  const auto scale = c.kept.at(LossScale::kScale).item<float>();
  if (scale <= 0 || !std::isfinite(scale))
    reader.refuse(fmt::format("its loss scale is {}", scale));
  return c;
}

}  // namespace

void saveCheckpoint(const Trainer& trainer, const std::filesystem::path& path) {
  // Where a rank was lost, a step may be half made.
  trainer.world.requireWhole();
  const bool accumulating = trainer.pending > 0;
  if (trainer.options.shard_optimizer || accumulating)
    comm::together(trainer.world, "save_checkpoint", [] {});

  Tensors tensors = {{"state:updates", scalarOf(trainer.updater.updates())},
                     {"state:pending", scalarOf(trainer.pending)},
                     {"state:seed", scalarOf(trainer.seed)}};
  if (const auto lr = trainer.updater.lrSetByHand()) tensors["state:lr"] = scalarOf(*lr);
  for (const std::string& key : plainKeys(accumulating)) {
    const Tensor kept = joined(trainer, key, trainer.engine.state.at(key).shape());
    tensors[key] = reordered(trainer, key, kept, true);
  }
  forEachSlot(trainer, accumulating, [&](const std::string& key, const Variable& variable) {
    const Tensor kept = joined(trainer, key, permuted(variable.shape, variable.order));
    if (trainer.world.rank() > 0) return;
    tensors[key] = variable.inFileOrder(kept);
    const auto best = trainer.record.best.find(key);
    if (best != trainer.record.best.end())
      tensors[kBest + key] = variable.inFileOrder(best->second);
  });
  writeRecord(trainer.record, tensors);
  write(trainer, path, kCheckpoint, tensors);
}

Checkpoint readCheckpoint(const Trainer& trainer, const std::filesystem::path& path) {
  Checkpoint contents;
  readOnAllRanks(trainer, path, kCheckpoint,
                 [&](Reader& reader) { contents = readContents(trainer, reader); });
  return contents;
}

void restore(Trainer& trainer, Checkpoint checkpoint) {
  if (checkpoint.lr) trainer.updater.setLr(*checkpoint.lr);  // the last thing that can throw
  for (const auto& [key, tensor] : checkpoint.kept) trainer.overwrite(key, tensor);
  if (trainer.accumulator && (checkpoint.pending == 0 || trainer.world.rank() > 0))
    trainer.accumulator->clear();
  trainer.engine.randomKey()[1] = checkpoint.updates;
  trainer.pending = checkpoint.pending;
  trainer.seed = checkpoint.seed;
  trainer.record = std::move(checkpoint.record);
}

}  // namespace session

using namespace session;

void TrainingSession::save_checkpoint(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->provenance.requireSpare("the checkpoint", path);
  saveCheckpoint(*state_, path);
}

void TrainingSession::load_checkpoint(const std::filesystem::path& path) {
  const std::scoped_lock lock(state_->engine.mutex);
  restore(*state_, readCheckpoint(*state_, path));
}

void TrainingSession::save_adapter(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->engine.mutex);
  require(state_->options.lora.has_value(), "the session has no adapters; make it with lora=");
  state_->provenance.requireSpare("the adapters", path);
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
  Tensors kept;
  readOnAllRanks(*state_, path, kAdapter, [&](Reader& reader) {
    for (const Variable& weight : state_->weights) {
      const Tensor factor = kept[weight.key()] = reader.take(weight.name, weight);
      kept[weight.key(state_->inferenceSlot())] = factor;
    }
    for (const Variable& statistic : state_->statistics) {
      kept[statistic.key()] = reader.take(statistic.name, statistic);
    }
  });
  for (const auto& [key, tensor] : kept) state_->overwrite(key, tensor);
}

}  // namespace regrad
