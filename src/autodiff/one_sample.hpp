#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "autodiff/reverse.hpp"
#include "autodiff/trial_sizes.hpp"

namespace regrad::autodiff {

/// The inverse of `vmap`: from a computation on a batch, that of any one sample.
///
/// It works back from the result, and finds the part of each operand that one sample's part reads.
/// Where an op has no such rule, the sample takes its part of the op's whole result. That is exact
/// too, but a derivative through it costs each sample as much as the batch.
class OneSample {
 public:
  /// The samples lie along `axis` of `y`. No part is taken of what `wrt` are made of. With
  /// `areRows`, they must also be the rows of the inputs. Throws where samples affect each other.
  OneSample(Value y, int64_t axis, const Values& wrt, Sizes sizes, bool areRows = false);

  /// Like `y`, with one sample.
  Value result() const { return result_; }
  /// For `vmap`: what all samples have in the place of each value of one. Nothing is computed anew.
  const std::vector<std::pair<Value, Value>>& members() const { return members_; }
  /// The origin of a node that makes derivatives for `wrt` quadratic in the batch, if there is one.
  std::optional<std::string> bottleneck() const;

 private:
  /// The positions along `axis` of `whole` run over [outer, the samples, the rest].
  struct Part {
    Value whole;
    int64_t axis;
    Dim size = 1;  ///< what one sample has of them
    Dim outer = 1;

    Shape shapeOfOne() const;
  };
  using Parts = std::vector<Part>;
  using Key = std::tuple<size_t, int64_t, int64_t>;

  Key keyOf(const Part& part) { return {part.whole.number(), part.axis, trial_(part.outer)}; }
  /// Without a feed this is a presumption, and a run that belies it fails.
  bool areEqual(Dim a, Dim b);
  Value cut(const Part& root);
  /// One for each input, or none if there is no rule.
  Parts operandsOf(const Part& part);
  Parts beforeReshape(const Part& part);
  /// [the positions outside the samples, the samples, those inside]
  Value unfolded(const Part& part) const;
  Value membersOf(const Part& part) const;
  Value picked(const Part& part);
  Value rebuilt(const Part& part, const Parts& operands);
  /// Of a loop's result, from a loop for one sample. Absent if the samples lie along its trips.
  Value cutLoop(const Part& part);
  Value cutParameter(const Part& part);
  void noteData(const Part& part);
  void requireIndependent() const;

  Values wrt_;
  Sizes sizes_;
  bool areRows_;
  Dim samples_;
  Value index_;  ///< of the one sample
  Value result_;
  TrialSizes trial_;
  std::map<Key, Value> cuts_;
  /// The stand-ins of the loops that are being cut, and the parts of each that are read.
  std::unordered_map<Value, Parts> parameters_;
  std::vector<std::pair<Value, Value>> members_;
  std::unordered_map<Value, Key> data_;                ///< the values that differ by sample
  std::vector<std::pair<const Node*, Value>> shared_;  ///< what each sample surely reads all of
  std::vector<std::pair<const Node*, Value>> opaque_;  ///< and what it may read any part of
};

}  // namespace regrad::autodiff
