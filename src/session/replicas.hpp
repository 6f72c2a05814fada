#pragma once

#include "comm/reduction.hpp"
#include "comm/votes.hpp"
#include "ops/collectives.hpp"
#include "session/gpu_sums.hpp"
#include "session/updater.hpp"

namespace regrad::session {

/// What a program of the trainer gave on one batch, or on those of all ranks.
struct Outcome {
  /// The result that holds train::LossValues::tally.
  static constexpr const char* kTally = "state:tally";

  Tensors results{};
  int64_t rows = 0;  ///< 0 where nothing ran
  /// What is not finite: 0 for the loss, or 1 more than the number of a weight.
  std::optional<size_t> fault{};
  std::string loss{};  ///< its kind, which ranks may have chosen apart
};

/// Keeps the weights of a session the same on all ranks.
///
/// A step has two plans here. The first is each rank's own, for the shapes of its batch, and hands
/// the gradients to a reduction. The ranks then vote. The second is the update, from the sums.
/// So a rank that throws, or has no batch, holds nobody up.
class Replicas {
 public:
  /// What becomes of the gradients that a program hands over.
  enum class Sums { none, forUpdate, toRead };

  /// Has `updater` add its slots.
  Replicas(comm::World& world, Engine& engine, const onnx::File& file,
           const std::vector<Variable>& weights, Updater& updater, bool shards);

  /// All ranks call it before their first plan. Their GPUs then sum the gradients, if they can.
  void linkGpus();

  /// The sum of a small float64 tensor over the ranks that run; outside `join`, the tensor itself.
  Value sum(const BuildContext& context, const std::string& label, Value x) const;
  /// Hands over a gradient, or none, for each weight.
  void addReduction(const BuildContext& context, const Values& gradients, Recipe& recipe) const;

  /// Runs `compute` on every rank. The loss, the tally and the rows come out as sums, and the
  /// fault as the first of any rank.
  Outcome join(const std::string& call, Sums sums, FunctionRef<Outcome()> compute);

  // These follow a `join`.
  Tensor gradient(size_t i) const { return gpuSums_ ? gpuSums_->download(i) : reduction_.sum(i); }
  void update();
  /// Replaces each by its mean over the ranks, which count by their rows.
  void average(const std::vector<Variable>& statistics);

 private:
  /// One run of a program on all ranks.
  struct Round {
    bool reduces = false;
    /// Whether the plan ran twice, as when a trace turns out not to fit the feed.
    bool isSpoiled = false;
    uint32_t trail = 0;  ///< a hash of the labels of its sums
  };

  std::shared_ptr<const ops::Peers> makePeers();
  comm::Ballots runRound(const std::string& call, Sums sums, FunctionRef<comm::Ballot()> work);
  comm::Ballot ballotOf(const Outcome& own) const;
  void merge(const comm::Ballots& ballots, Outcome& outcome);
  FeedRules updateRules() const;
  Recipe buildUpdate(const BuildContext& context) const;
  void gatherWeights();

  comm::World& world_;
  Engine& engine_;
  const std::vector<Variable>& weights_;
  Updater& updater_;
  comm::Reduction reduction_;
  std::unique_ptr<GpuSums> gpuSums_;  ///< which then stands in for the reduction
  std::vector<size_t> sharded_;       ///< the weights that each rank updates a shard of
  std::shared_ptr<const ops::Peers> peers_;
  Program update_;  ///< its feed holds the gradients of the weights to update

  std::optional<Round> round_;
  std::vector<bool> reached_;  ///< whether each weight has a gradient
  double shareOfRows_ = 0;
};

}  // namespace regrad::session
