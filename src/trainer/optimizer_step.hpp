#pragma once

#include "comm/collectives.hpp"
#include "regrad/training.hpp"
#include "runtime/traced_function.hpp"
#include "trainer/compact_slot.hpp"
#include "trainer/variable.hpp"

namespace regrad {

/// Turns gradients into new weights: clips them, applies each weight's optimizer at its rate, and
/// moves the averages. The count of updates is the second half of the runtime's random key.
class OptimizerStep {
 public:
  /// The slot that holds a weight's average.
  static constexpr const char* kAverage = "average";
  /// In the runtime's state, float64 [weights]: the updates at which each has had a gradient.
  static constexpr const char* kSteps = "state:steps";

  OptimizerStep(Runtime& runtime, const onnx::File& file, const std::vector<Variable>& weights,
                const TrainingOptions& options);

  /// Adds its slots for weight `i` to the runtime's state, which must hold the weight by now. With
  /// a `shard` it updates those elements alone, and the optimizer's slots hold no others.
  void addSlots(size_t i, std::optional<comm::Range> shard = {});
  /// Whether each element's update needs no other, so that weight `i` can be sharded.
  bool isElementwise(size_t i) const;
  /// The elements that a tensor of the state holds, where those are not all.
  std::optional<comm::Range> shardIn(const std::string& key) const;
  /// Null unless that tensor of the state is kept in fewer bits.
  const CompactSlot* compactIn(const std::string& key) const;
  /// The part that it updates by of each gradient; absent where that is empty.
  Values shardsOf(Values gradients) const;

  /// What is never sharded: the weight itself, and any average.
  std::vector<std::string> wholeSlots() const;
  /// All that it keeps for weight `i`.
  std::vector<std::string> slotsOf(size_t i) const;
  int64_t updates() const { return runtime_.randomKey()[1]; }

  /// A weight whose gradient is absent stays as it is, but its average moves on. `squaredNorm` is
  /// by default that of `gradients`.
  void addUpdates(const TraceContext& context, Values gradients, Outputs& outputs,
                  Value squaredNorm = {}) const;
  /// The same by the gradients of `loss`, with tables updated only in the rows that it looks up.
  /// Returns the parts of the gradients that it reads.
  Values addUpdatesBy(const TraceContext& context, Value loss, Values gradients,
                      Outputs& outputs) const;
  /// The gradients of `loss`, for sums that `addUpdates` is given later. They show SparseAdam each
  /// row that was looked up, even if its gradient is zero.
  Values marked(const TraceContext& context, Value loss, Values gradients) const;
  bool clips() const { return clipNorm_.has_value(); }
  /// Must come before each run of such a function. Throws unless every rate is valid.
  void setRates();
  /// One for each group of weights.
  std::vector<double> rates() const;
  void setRates(const std::vector<double>& rates);
  /// A text that differs where the updates would, the rates aside.
  std::string describe() const;

  double lr() const { return checked(lr_); }
  void setLr(LearningRate rate);
  /// Unless `setLr` has been called.
  void suggestLr(LearningRate rate) {
    if (!isLrSet_) lr_ = std::move(rate);
  }
  void takeLrOf(const OptimizerStep& other) {
    lr_ = other.lr_;
    isLrSet_ = other.isLrSet_;
  }
  /// The number that `setLr` was last given, unless a schedule came after it.
  std::optional<double> lrSetByHand() const { return isLrSet_ ? lr_.constant() : std::nullopt; }

 private:
  struct Group {
    Optimizer optimizer;
    std::optional<LearningRate> lr{};  ///< where it does not follow the session's
    double scale = 1;
  };

  /// What one weight is updated by.
  struct Change {
    Value gradient;  ///< clipped; of the rows that were looked up, if there are `indices`
    Value indices;
    Value isLookedUp;  ///< for SparseAdam, of each row of that
    Value salts;
  };

  const Optimizer& optimizerOf(size_t i) const { return groups_[groupOf_[i]].optimizer; }
  bool isSparseAdam(size_t i) const { return std::holds_alternative<SparseAdam>(optimizerOf(i)); }
  /// For each weight that is `wanted`, as in lookups.hpp.
  Values lookupsBy(const TraceContext& context, Value loss, FunctionRef<bool(size_t)> wanted) const;
  /// Of that slot of weight `i`; absent where it has the weight's own type.
  std::optional<Compact> formatOf(size_t i, const std::string& slot) const;
  /// This update's, for all compact slots in their order.
  Value saltsIn(const TraceContext& context) const;
  void addChanges(const TraceContext& context, Values gradients, const Values& lookups,
                  Value squaredNorm, Outputs& outputs) const;
  /// Returns the weight's next value.
  Value addChange(const TraceContext& context, size_t i, const Change& change,
                  Outputs& outputs) const;
  /// The part of the weight, or of its average, that this rank updates.
  Value ownPart(const TraceContext& context, size_t i, const std::string& slot) const;
  /// Moves the weights for which `other` gives an optimizer into a copy of their group that has
  /// it, and returns their names.
  std::vector<std::string> regroup(FunctionRef<std::optional<Optimizer>(size_t)> other);
  void spareDenseWeightsFromSparseAdam();
  void formGroups(const onnx::File& file, const TrainingOptions& options);
  void spareVectorsFromMuon();
  double checked(const LearningRate& schedule) const;

  Runtime& runtime_;
  const std::vector<Variable>& weights_;
  LearningRate lr_;
  bool isLrSet_ = false;
  std::string precision_;
  std::optional<double> clipNorm_;
  std::optional<Average> average_;
  std::vector<Group> groups_;
  std::vector<size_t> groupOf_;
  std::set<std::string> tables_;                    ///< the weights that are only looked up
  std::set<std::string> turned_;                    ///< the matrices that are [inputs, outputs]
  std::vector<std::optional<comm::Range>> shards_;  ///< of each weight
  std::map<std::string, comm::Range> shardsByKey_;
  std::vector<CompactSlot> compact_;              ///< those of a weight lie together
  std::map<std::string, int64_t> compactPlaces_;  ///< there, by key
  std::vector<double*> rates_;                    ///< each group's, in the runtime's state
};

}  // namespace regrad
