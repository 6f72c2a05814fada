#pragma once

#include "comm/world.hpp"
#include "train/lbfgs.hpp"
#include "trainer/fingerprint.hpp"
#include "trainer/gradient_sink.hpp"
#include "trainer/loss_scale.hpp"
#include "trainer/trained_model.hpp"

namespace regrad {

/// All that a Trainer's functions are traced from, and that a checkpoint stores.
struct TrainingState {
  /// Speaks to no other rank.
  TrainingState(const Model& source, const TrainingOptions& settings, comm::World& ranks,
                const StoredChoice* stored = nullptr);

  /// The slot of the weights that inference uses.
  std::string inferenceSlot() const { return options.average ? OptimizerStep::kAverage : "weight"; }
  /// Overwrites a tensor of the state, whose address plans hold. `kept` may be the whole of a
  /// shard.
  void overwrite(const std::string& key, const TensorView& kept);
  /// Changes whenever the weights may have.
  using Version = std::pair<int64_t, int64_t>;
  Version version() const { return {overwrites, optimizer.updates()}; }

  const TrainingOptions options;
  comm::World& world;
  Runtime runtime;
  const TrainedModel model;
  OptimizerStep optimizer;
  train::LbfgsMemory lbfgs;
  std::unique_ptr<GradientSink> sink;
  LossScale lossScale;
  uint64_t seed;
  int64_t pending = 0;  ///< the steps accumulated since the last update
  int64_t overwrites = 0;
  /// Guards all work that reads the model's tensors.
  const MappedFiles mapped;
  /// Taken at the start, so that a checkpoint needs nothing of the model's file.
  const Fingerprint fingerprint;
};

}  // namespace regrad
