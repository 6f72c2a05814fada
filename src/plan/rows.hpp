#pragma once

#include <optional>

#include "ir/graph.hpp"

// Which rows of its operands a node needs for some rows of its own, and the same node on those.

namespace regrad::plan {

/// A range along the second axis.
struct Rows {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Rows&) const = default;
};

/// How a node is cut along its first `depth` axes.
struct RowRule {
  enum class Reads {
    whole,
    same,     ///< the node's own rows, or the only one that the operand has
    under,    ///< the rows under the windows of the node's
    reaching  ///< the rows whose windows reach the node's
  };
  struct Operand {
    Value value;  ///< an input, or what that is a view of
    Reads reads;
  };

  SmallVector<Operand, 3> operands;
  /// The tensor whose rows are the node's: its result, unless it totals them.
  Value domain;
  /// Whether each slab gives a part of a sum or of moments.
  bool totals = false;
};

/// Absent if the node cannot be cut so. `readsPositions` is for a max pool's second result.
std::optional<RowRule> rowRuleOf(const Node& node, int64_t depth, bool readsPositions);

Rows rowsRead(const Node& node, const RowRule::Operand& operand, Rows own);

/// The node on a slab of `samples`, and in a band, of the rows `own`. `operands` hold exactly the
/// rows that are read.
Values onSlab(const Node& node, const RowRule& rule, Values operands, int64_t samples,
              std::optional<Rows> own);

}  // namespace regrad::plan
