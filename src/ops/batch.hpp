#pragma once

#include "ir/graph.hpp"

// What batching rules are given, and what they share. A batch of values of shape s is any tensor
// with the elements of [size, s...] in that order, so each rule reads and gives the shape that
// suits it, and no reshape stands between two rules that agree.

namespace regrad {

struct Batch {
  Dim size;
  /// For each input of the node, its batch; absent where all members share the input.
  Values members;
};

namespace ops {

/// A node's operands and parameters, with the batch as their first axis.
class Lifted {
 public:
  /// If the op treats the positions along its first axis alike and apart, and there is just one,
  /// the batch takes that axis over. A model of batch 1 so becomes the model of the larger batch.
  Lifted(const Node& node, const Batch& batch, bool firstAxisIsFree);

  /// Input `i`, whose first axis has size 1 if it is shared.
  Value input(size_t i) const;
  /// The same, stretched to the size of the batch.
  Value whole(size_t i) const;
  Values wholes() const;

  int64_t axis(int64_t own) const { return own + added_; }
  Ints axes(Ints own) const;
  Shape shape(const Shape& own) const { return list(own, batch_.size); }
  /// A list with an entry for each axis, with `first` for that of the batch.
  template <class List>
  List list(List own, List::value_type first) const {
    if (added_ == 0) own.erase(own.begin());
    own.insert(own.begin(), first);
    return own;
  }

 private:
  const Node& node_;
  const Batch& batch_;
  int64_t added_;
};

/// The rules for ops that work on each element, along their last axis, and along their "axis".
Values batchElementwise(const Node& node, const Batch& batch);
Values batchRows(const Node& node, const Batch& batch);
Values batchAlongAxis(const Node& node, const Batch& batch);

/// A batch of tensors of shape `own` as one of their rank, in which `axis` runs over
/// [groups, members, the rest of that axis].
Value foldInto(Value members, Dim size, const Shape& own, int64_t axis, int64_t groups = 1);
/// The inverse.
Value unfoldFrom(Value folded, Dim size, const Shape& own, int64_t axis, int64_t groups = 1);

}  // namespace ops
}  // namespace regrad
