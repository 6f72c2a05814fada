#pragma once

#include <functional>
#include <map>
#include <span>

#include "ir/graph.hpp"
#include "regrad/losses.hpp"

namespace regrad::train {

struct LossValues {
  Value loss;  ///< a scalar
  /// A float64 vector that adds up over batches; `summarize` turns the total into metrics.
  Value tally;
};

/// Builds a Loss into graphs, and keeps each term's class axis once that is decided.
class LossBuilder {
 public:
  /// Gives a tensor of the model, or a target, by name.
  using Lookup = std::function<Value(const std::string&)>;
  /// Gives the sizes that a shape has under the feed at hand.
  using Measure = std::function<Ints(const Shape&)>;

  /// Throws on options that make no sense.
  explicit LossBuilder(std::vector<Loss::Term> terms);

  const std::vector<Loss::Term>& terms() const { return terms_; }
  std::vector<std::string> targets() const;

  LossValues build(const Lookup& tensor, const Measure& measure);
  /// "loss", and "accuracy" where there were class indices.
  std::map<std::string, double> summarize(std::span<const double> tally) const;

 private:
  std::vector<Loss::Term> terms_;
};

}  // namespace regrad::train
