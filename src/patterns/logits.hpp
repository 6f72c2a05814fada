#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.hpp"
#include "ir/value_map.hpp"

// The part of a step, of static shapes, in which logits and their gradient live: from the products
// that make them to the losses, tallies and gradients that are left of them.

namespace regrad::rewrites {

/// The nodes behind some results, and who reads each value.
struct Readers {
  explicit Readers(const Values& results);

  std::vector<const Node*> nodes;  ///< oldest first
  ValueMap<SmallVector<const Node*, 2>> of;
  ValueMap<bool> isResult;
};

/// How a node is computed from some of the rows. A tensor is taken for the matrix that has its
/// elements in order, in as many rows as the logits have.
struct RowUse {
  enum class Kind {
    each,      ///< an element-wise function, or a broadcast
    same,      ///< a reshape
    along,     ///< an op along the last axis
    product,   ///< with a matrix that all rows share
    rowSum,    ///< the sum of all rows
    outerSum,  ///< the transpose of a matrix times another
  };
  struct Operand {
    Value value;
    bool isCut;
  };
  Kind kind;
  std::vector<Operand> operands;

  bool totals() const { return kind == Kind::rowSum || kind == Kind::outerSum; }
};

/// The last two inputs of a cross-entropy, and of its gradient.
inline Value logitsIn(const Node& loss) { return loss.input(loss.inputs().size() - 2); }
inline Value labelsIn(const Node& loss) { return loss.inputs().back(); }

class LogitRegion {
 public:
  /// Nothing unless a product makes the logits of `loss`, and no reader needs them all at once.
  static std::optional<LogitRegion> around(const Node& loss, const Readers& readers);

  const Node& loss() const { return *loss_; }
  int64_t rows() const { return rows_; }
  /// Oldest first. Each has one result.
  const std::vector<const Node*>& members() const { return members_; }
  /// That of the member which makes `value`, or null.
  const RowUse* useOf(Value value) const { return uses_.of(value) ? &*uses_.of(value) : nullptr; }
  /// What the members make that is read elsewhere.
  const Values& outputs() const { return outputs_; }

 private:
  explicit LogitRegion(const Node& loss) : loss_(&loss), rows_(labelsIn(loss).count()) {}

  bool addHolders(const Readers& readers);
  bool addNodesBetween(const Readers& readers);

  const Node* loss_;
  int64_t rows_;
  std::vector<const Node*> members_;
  ValueMap<std::optional<RowUse>> uses_;
  Values outputs_;
};

}  // namespace regrad::rewrites
