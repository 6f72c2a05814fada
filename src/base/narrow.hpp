#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.hpp"

// The types of 8 bits or fewer that graphs only move and cast.

namespace regrad {

constexpr bool isNarrowInteger(DType t) {
  return t == DType::int4 || t == DType::uint4 || t == DType::int2 || t == DType::uint2;
}
constexpr bool isNarrowFloat(DType t) { return isNarrow(t) && !isNarrowInteger(t); }

struct Range {
  double least;
  double greatest;
};

/// The finite values of a narrow type, or of an integer type of at most 32 bits.
Range rangeOf(DType dtype);

/// The bytes that `count` elements take in a file, where those of under 8 bits share bytes.
inline int64_t packedBytesOf(DType dtype, int64_t count) {
  return count / 8 * bitsOf(dtype) + (count % 8 * bitsOf(dtype) + 7) / 8;
}
/// A tensor of a type of under 8 bits as a stream of bits, least significant first.
Tensor packed(const TensorView& tensor);
Tensor unpacked(std::span<const std::byte> stream, DType dtype, const std::vector<int64_t>& shape);

}  // namespace regrad
