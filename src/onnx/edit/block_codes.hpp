#pragma once

#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "regrad/tensor.hpp"

// A matrix [outputs, inputs] as MatMulNBits holds it. Each row is cut into blocks, in which a
// weight is scale (code - zero).

namespace regrad::onnx {

struct BlockScheme {
  enum class Zeros { middle, packed, floating };

  int64_t outputs, inputs;
  int64_t bits, block;
  DType dtype;  ///< of the scales
  Zeros zeros = Zeros::packed;

  int64_t blocks() const { return (inputs + block - 1) / block; }
};

struct BlockCodes {
  Tensor codes, scales;
  Tensor zeros;  ///< unused where they are all the middle code

  /// All zeros, in the shapes that the op asks for.
  static BlockCodes blank(const BlockScheme& scheme);
  /// Whether they have the types and the sizes of those.
  bool fits(const BlockScheme& scheme) const;
};

/// Gives one row of a matrix. Several threads call it at once.
using RowSource = FunctionRef<std::vector<double>(int64_t output)>;

/// The rows must be finite.
BlockCodes codesFor(const BlockScheme& scheme, RowSource rows);
/// The codes of the sum.
BlockCodes codesPlus(const BlockScheme& scheme, const BlockCodes& old, RowSource change);

}  // namespace regrad::onnx
