#pragma once

#include "ir/graph.hpp"

// A computation that treats rows apart, and so need never hold its inner tensors for all of them.

namespace regrad::ops {

struct RowFunction : Payload {
  /// The float32 sum over rows of their outer products: the transpose of `left` times `right`.
  struct Total {
    Value left, right;
    bool mayRound;  ///< as with kMayRound
  };

  Graph graph;
  Dim rows = graph.symbol("rows");
  Values cut;    ///< the parameters that are matrices of `rows`, as the results and factors are
  Values whole;  ///< those that all rows share
  Values results;
  std::vector<Total> totals;
  double multiplyAdds = 0;  ///< for each row

  /// For operands of `cut`, of any number of rows, and then of `whole`: the results, and then both
  /// factors of each total.
  Values of(const Values& operands) const;
};

/// (skipped, operands...) -> the results of the RowFunction "function", and then its totals.
/// A row whose flag in skipped[rows, 1] is set has results of zero, and adds nothing to the totals.
/// It is made after differentiation, and has no gradient.
extern const Primitive kInChunks;

inline const RowFunction& rowFunctionOf(const Node& node) {
  return node.payload<RowFunction>("function");
}

}  // namespace regrad::ops
