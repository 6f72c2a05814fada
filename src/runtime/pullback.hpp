#pragma once

#include "runtime/traced_function.hpp"

namespace regrad {

/// How a traced function is differentiated after it has run.
struct BackwardRule {
  /// The results of a backward pass in which `of`, some of the function's, have these gradients.
  std::function<Outputs(const Values& of, const Values& gradients, RuleCounts&)> build;
  /// The inputs that are still the same by then, such as weights, and so need not be kept.
  Values lasting;
};

/// The backward pass of one trace. The forward pass gives `kept()` beside its results, and the
/// backward pass is handed those as a later segment would be.
class Pullback {
 public:
  /// `forward` is prepared, and `keys` name its first results. Borrows its graph.
  Pullback(Runtime& runtime, const plan::Computation& forward, const std::vector<ResultKey>& keys,
           std::shared_ptr<const BackwardRule> rule);

  const Values& kept() const { return kept_; }

  /// `gradients` are for floating results, and of their types and shapes. `lasting` has the lasting
  /// inputs that were fed.
  Run run(const Tape& tape, const Feed& gradients, const Feed& lasting);

 private:
  using Names = std::vector<std::string>;
  struct Seeded {
    Value result, gradient;
  };
  struct Pass {
    std::vector<ResultKey> keys;
    Segments segments;
  };

  Outputs differentiate(const Names& results, RuleCounts& counts) const;
  Pass& passFor(const Names& results);

  Runtime& runtime_;
  std::shared_ptr<const BackwardRule> rule_;
  std::map<std::string, Seeded> results_;
  Values kept_;
  std::map<Names, Pass> passes_;  ///< by the results that have gradients
};

}  // namespace regrad
