#pragma once

#include <string_view>
#include <unordered_set>

#include "ir/rewriter.hpp"

namespace regrad::train {

/// The type that the option `precision` names. Throws on any other text.
DType precisionNamed(std::string_view name);

/// Moves the matrix products and convolutions of float32 behind a value to a 16-bit type, between
/// casts. The gradient of a cast is a cast, so those of the backward pass follow. Where the device
/// `roundsOperands` to bfloat16 by itself, they are only marked, and all tensors stay float32.
class MixedPrecision {
 public:
  MixedPrecision(Graph& graph, DType precision, bool roundsOperands)
      : precision_(precision),
        marks_(roundsOperands && precision == DType::bfloat16),
        rewriter_(graph) {}

  Value operator()(Value value);

 private:
  DType precision_;
  bool marks_;
  Rewriter rewriter_;
  std::unordered_set<const Node*> seen_;
};

}  // namespace regrad::train
