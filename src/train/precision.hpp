#pragma once

#include <string_view>

#include "ir/rewriter.hpp"

namespace regrad::train {

/// The type that the option `precision` names. Throws on any other text.
DType precisionNamed(std::string_view name);

/// Moves the matrix products and convolutions of float32 behind a value to a 16-bit type, between
/// casts. The gradient of a cast is a cast, so those of the backward pass follow. For a device that
/// `marks` bfloat16 they stay float32, and the compiler later narrows the tensors that wait.
class MixedPrecision {
 public:
  MixedPrecision(Graph& graph, DType precision, bool marks);

  Value operator()(Value value) { return precision_ == DType::float32 ? value : rewriter_(value); }

 private:
  DType precision_;
  Rewriter rewriter_;
};

}  // namespace regrad::train
