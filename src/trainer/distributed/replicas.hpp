#pragma once

#include "comm/reduction.hpp"
#include "comm/votes.hpp"
#include "ops/collectives.hpp"
#include "trainer/distributed/gpu_sums.hpp"
#include "trainer/gradient_sink.hpp"
#include "trainer/trained_model.hpp"

namespace regrad {

/// Keeps the weights of a session the same on all ranks.
///
/// A step has two plans here. The first is each rank's own, for the shapes of its batch, and hands
/// the gradients to a reduction. The ranks then vote. The second is the update, from the sums.
/// So a rank that throws, or has no batch, holds nobody up.
class Replicas : public GradientSink {
 public:
  /// With `shards`, each rank updates a part of each weight.
  Replicas(comm::World& world, Runtime& runtime, const TrainedModel& model,
           OptimizerStep& optimizer, bool shards);

  std::vector<Values> addStep(const TraceContext& context, const train::LossValues& loss,
                              FunctionRef<Values(Value)> gradientsOf,
                              Outputs& outputs) const override;
  Values add(const TraceContext& context, Purpose purpose, Values gradients,
             Outputs& outputs) const override;
  /// Outside `run`, it is the tensor itself.
  Value sum(const TraceContext& context, const std::string& label, Value x) const override;

  /// The loss, the tally and the rows come out as sums.
  GradientRun run(Purpose purpose, TracedFunction* function, const Feed& feed,
                  std::string_view loss) override;
  void abstain(Purpose purpose) override;
  void commit(GradientRun& run) override;
  Tensors gradients(GradientRun& run) override;
  /// The first call, which comes before any plan, also links the GPUs to sum the gradients.
  void synchronize() override;

 private:
  /// One run of a function on all ranks.
  struct Round {
    bool reduces = false;
    /// Whether the plan ran twice, as when a trace turns out not to fit the feed.
    bool isSpoiled = false;
    uint32_t trail = 0;  ///< a hash of the labels of its sums
  };

  std::shared_ptr<const ops::Peers> makePeers();
  /// Without a purpose, it is the round of the update, which sums no gradients.
  comm::Ballots runRound(std::optional<Purpose> purpose, FunctionRef<comm::Ballot()> work);
  std::vector<double> ballotOf(GradientRun& own) const;
  void merge(const comm::Ballots& ballots, GradientRun& run);
  /// Replaces each by its mean over the ranks, which count by their rows.
  void averageStatistics();
  Plans update();
  Outputs traceUpdate(const TraceContext& context) const;
  void gatherWeights();

  comm::World& world_;
  Runtime& runtime_;
  const std::vector<Variable>& statistics_;
  comm::Reduction reduction_;
  std::unique_ptr<GpuSums> gpuSums_;  ///< which then stands in for the reduction
  std::vector<size_t> sharded_;       ///< the weights that each rank updates a shard of
  std::shared_ptr<const ops::Peers> peers_;
  TracedFunction update_;  ///< its feed holds the gradients of the weights to update

  std::optional<Round> round_;
  std::vector<bool> reached_;  ///< whether each weight has a gradient
  double shareOfRows_ = 0;
  bool isLinked_ = false;
};

}  // namespace regrad
