#include "trainer/checkpoint.hpp"

#include <cmath>

#include "base/element.hpp"
#include "comm/votes.hpp"
#include "regrad/data.hpp"
#include "trainer/accumulator.hpp"
#include "trainer/lbfgs_sink.hpp"

namespace regrad {
namespace {

constexpr const char* kCheckpoint = "regrad checkpoint";
constexpr const char* kBest = "best:";

/// Visits the key of each tensor in the state that has the shape of a variable.
void forEachSlot(const TrainingState& state, bool accumulating,
                 FunctionRef<void(const std::string&, const Variable&)> visit) {
  for (size_t i = 0; i < state.model.weights().size(); ++i) {
    const Variable& weight = state.model.weights()[i];
    visit(weight.key(), weight);
    for (const std::string& slot : state.optimizer.slotsOf(i)) visit(weight.key(slot), weight);
    if (!accumulating) continue;
    for (const std::string& slot : state.sink->slots()) visit(weight.key(slot), weight);
  }
  for (const Variable& statistic : state.model.statistics()) visit(statistic.key(), statistic);
}

/// The keys of the other tensors in the state that are stored as they are.
std::vector<std::string> plainKeys(bool accumulating) {
  std::vector<std::string> keys = {LossScale::kScale, LossScale::kAge, OptimizerStep::kSteps};
  if (accumulating) keys.insert(keys.end(), {Accumulator::kCounts, Accumulator::kReached});
  return keys;
}

/// A tensor of the state that has an element for each weight is stored in the order of their names,
/// which a program that saves the model anew cannot change. Others stay as they are.
Tensor reordered(const TrainingState& state, const std::string& key, const Tensor& tensor,
                 bool toNames) {
  if (key != OptimizerStep::kSteps && key != Accumulator::kReached) return tensor;
  Ints order = sequence(0, tensor.size());
  std::ranges::sort(order, {},
                    [&](int64_t i) { return std::string_view(state.model.weights()[i].name); });
  if (!toNames) order = inverse(order);
  Tensor result(tensor.dtype(), tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    storeElement(tensor.dtype(), result.mutable_data(), i, elementOf<double>(tensor, order[i]));
  }
  return result;
}

/// Whether each rank holds its own sums of gradients under this key.
bool isAccumulated(const TrainingState& state, const std::string& key) {
  const auto isSlot = [&](const std::string& slot) { return key.starts_with(slot + ":"); };
  return key == Accumulator::kCounts || key == Accumulator::kReached ||
         std::ranges::any_of(state.sink->slots(), isSlot);
}

/// A tensor of the state as one process would hold it, where that has the shape `shape`.
Tensor joined(const TrainingState& state, const std::string& key, const Ints& shape) {
  const CompactSlot* compact = state.optimizer.compactIn(key);
  Tensor own = compact != nullptr ? compact->read(state.runtime) : state.runtime.state.at(key);
  const std::optional<comm::Range> shard = state.optimizer.shardIn(key);
  if (state.world.size() == 1 || !(shard || isAccumulated(state, key))) return own;
  const Tensor term = isFloat(own.dtype()) ? own : convert(own, DType::float64);
  Tensor all = Tensor::zeros(term.dtype(), shape);
  std::copy_n(static_cast<const std::byte*>(term.data()), term.nbytes(),
              comm::bufferOf(all).data() + bytesOf(term.dtype(), shard ? shard->begin : 0));
  comm::allReduce(state.world, all);
  if (isFloat(own.dtype())) return all;
  for (double& count : all.mutable_values<double>()) count = std::min(count, 1.0);
  return convert(all, own.dtype());
}

/// The tensors of the state that hold what the file has under `key`. The file and the session may
/// each keep an optimizer's slot in any precision.
Tensors takeKept(const TrainingState& state, StoredFile& reader, const std::string& key,
                 const Variable& variable) {
  const Tensor kept = reader.take(key, variable, key != variable.key());
  const CompactSlot* compact = state.optimizer.compactIn(key);
  if (compact == nullptr) return {{key, kept}};
  const std::optional<comm::Range> shard = state.optimizer.shardIn(key);
  if (!shard) return compact->partsFor(kept);
  return compact->partsFor({kept.values<float>().data() + shard->begin, {shard->size()}});
}

Checkpoint readContents(const TrainingState& state, StoredFile& reader) {
  Checkpoint c{reader.count("state:updates"), reader.count("state:pending"),
               reader.scalar<uint64_t>("state:seed")};
  if (c.pending >= state.options.accumulate) {
    reader.refuse(fmt::format("it has accumulated {} steps toward an update", c.pending));
  }
  if (reader.has("state:lr")) c.lr = reader.scalar<double>("state:lr");
  c.task = reader.task();
  c.run = reader.split("fit:");
  forEachSlot(state, c.pending > 0, [&](const std::string& key, const Variable& variable) {
    c.kept.merge(takeKept(state, reader, key, variable));
    if (reader.has(kBest + key)) c.best[key] = reader.take(kBest + key, variable);
  });
  if (lbfgsOf(state.options) != nullptr) c.lbfgs = takeLbfgs(reader, state.model.weights());
  reader.finish("state:");
  for (const std::string& key : plainKeys(c.pending > 0)) {
    const Tensor& like = state.runtime.state.at(key);
    if (reader.isVersion1() && key == OptimizerStep::kSteps) {  // all weights had one count
      c.kept[key] = vectorOf(std::vector<double>(like.size(), static_cast<double>(c.updates)));
      continue;
    }
    const Tensor stored = reader.take(key, like.dtype(), like.shape());
    c.kept[key] = reader.isVersion1() ? stored : reordered(state, key, stored, false);
  }
  const auto scale = c.kept.at(LossScale::kScale).item<float>();
  if (scale <= 0 || !std::isfinite(scale))
    reader.refuse(fmt::format("its loss scale is {}", scale));
  return c;
}

}  // namespace

void saveCheckpoint(const TrainingState& state, const Task& task, const std::filesystem::path& path,
                    Tensors run, const Tensors& best) {
  // Where a rank was lost, a step may be half made.
  state.world.requireWhole();
  const bool accumulating = state.pending > 0;
  if (state.options.shard_optimizer || accumulating)
    comm::together(state.world, "save_checkpoint", [] {});

  Tensors tensors = {{"state:updates", scalarOf(state.optimizer.updates())},
                     {"state:pending", scalarOf(state.pending)},
                     {"state:seed", scalarOf(state.seed)}};
  if (const auto lr = state.optimizer.lrSetByHand()) tensors["state:lr"] = scalarOf(*lr);
  for (const std::string& key : plainKeys(accumulating)) {
    const Tensor kept = joined(state, key, state.runtime.state.at(key).shape());
    tensors[key] = reordered(state, key, kept, true);
  }
  forEachSlot(state, accumulating, [&](const std::string& key, const Variable& variable) {
    const Tensor kept = joined(state, key, variable.keptShape());
    if (state.world.rank() > 0) return;
    tensors[key] = variable.inFileOrder(kept);
    if (state.optimizer.compactIn(key) != nullptr)
      tensors[key] = convert(tensors[key], DType::bfloat16);
    if (best.contains(key)) tensors[kBest + key] = variable.inFileOrder(best.at(key));
  });
  tensors.merge(run);
  tensors.merge(storedLbfgs(state.lbfgs));
  writeStoredFile(state, task, path, kCheckpoint, tensors);
}

Checkpoint readCheckpoint(const TrainingState& state, const std::filesystem::path& path) {
  Checkpoint contents;
  const auto other = readStoredFile(state, path, kCheckpoint,
                                    "weight:", [&](const TrainingState& into, StoredFile& reader) {
                                      contents = readContents(into, reader);
                                    });
  contents.state = other;
  return contents;
}

void saveAdapter(const TrainingState& state, const Task& task, const std::filesystem::path& path) {
  Tensors tensors;
  const auto add = [&](const Variable& variable, const std::string& slot) {
    tensors[variable.name] = variable.inFileOrder(state.runtime.state.at(variable.key(slot)));
  };
  for (const Variable& weight : state.model.weights()) add(weight, state.inferenceSlot());
  for (const Variable& statistic : state.model.statistics()) add(statistic, "weight");
  writeStoredFile(state, task, path, kAdapterFormat, tensors);
}

Checkpoint readAdapter(const TrainingState& state, const std::filesystem::path& path) {
  Tensors kept;
  std::optional<Task> task;
  const auto other = readStoredFile(
      state, path, kAdapterFormat, "", [&](const TrainingState& into, StoredFile& reader) {
        task = reader.task();
        for (const Variable& weight : into.model.weights()) {
          const Tensor factor = kept[weight.key()] = reader.take(weight.name, weight);
          kept[weight.key(state.inferenceSlot())] = factor;
        }
        for (const Variable& statistic : into.model.statistics()) {
          kept[statistic.key()] = reader.take(statistic.name, statistic);
        }
      });
  return {.kept = std::move(kept), .state = other, .task = std::move(task)};
}

}  // namespace regrad
