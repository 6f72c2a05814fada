#pragma once

#include <cstdint>

#include "kernels/packed_matmul.hpp"

// What the kernels of packed matrices share.

namespace regrad::kernels {

/// One row of a packed matrix.
struct PackedRow {
  const PackedShape& shape;
  const uint8_t* codes;
  const float* scales;
  const void* zeros;

  template <int Bits>
  float zero(uint64_t block) const {
    if (zeros == nullptr) return 1 << (Bits - 1);
    if (shape.zeros == PackedShape::Zeros::real) return static_cast<const float*>(zeros)[block];
    const int byte = static_cast<const uint8_t*>(zeros)[block * Bits / 8];
    return static_cast<float>(byte >> (block * Bits % 8) & ((1 << Bits) - 1));
  }
};

/// A packed matrix, whose parts are the inputs of a call from `first` on.
struct PackedParts : PackedShape {
  PackedParts(const PackedShape& shape, const Call& call, size_t first)
      : PackedShape(shape),
        codes(call.in<uint8_t>(first)),
        scales(call.in(first + 1)),
        zeroPoints(zeros == Zeros::middle ? nullptr : call.in<uint8_t>(first + 2)) {}

  PackedRow row(int64_t i) const {
    return {*this, codes + i * rowBytes(), scales + i * blocks,
            zeroPoints == nullptr ? nullptr : zeroPoints + i * zeroBytes()};
  }

  const uint8_t* codes;
  const float* scales;
  const uint8_t* zeroPoints;
};

/// `packedMatmul`, for any number of rows.
Kernel packedByPanels(const PackedShape& shape, int threads);

/// The rows of x that share one pass over the codes.
constexpr int kPackedRows = 4;

struct PackedRoutines {
  int64_t lanes;
  /// Sets a column of y from one row of x, or from kPackedRows of them. Each block of x is in plane
  /// order, and is followed by minus the sum of its vectors, times the zero if all blocks share it.
  void (*dotOne)(const PackedRow& row, const float* x, float* y);
  void (*dotMany)(const PackedRow& row, const float* x, float* y);
};

}  // namespace regrad::kernels
