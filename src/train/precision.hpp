#pragma once

#include <string_view>
#include <unordered_set>

#include "ir/rewriter.hpp"

namespace regrad::train {

/// The type that the option `precision` names. Throws on any other text.
DType precisionNamed(std::string_view name);

/// Rewrites matrix products and convolutions to work as 16-bit hardware does: operands and results
/// are rounded, and sums are kept in float32. The gradient of a rounding is a rounding, so the
/// backward pass follows. Those that the model itself has in 16 bits get the float32 sums too.
class MixedPrecision {
 public:
  MixedPrecision(Graph& graph, DType precision) : precision_(precision), rewriter_(graph) {}

  Value operator()(Value value);

 private:
  bool applies(const Node& node) const;

  DType precision_;
  Rewriter rewriter_;
  std::unordered_set<const Node*> seen_;
  bool hasChanges_ = false;
};

}  // namespace regrad::train
