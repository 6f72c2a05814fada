#pragma once

#include <cstdint>

#include "kernels/packed_matmul.hpp"

// What the code of packed_matmul.cpp for each instruction set shares with the rest of it.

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

/// The rows of x that share one pass over the codes.
constexpr int kPackedRows = 4;

struct PackedRoutines {
  int64_t lanes;
  /// The weights of the blocks from `begin` up to `end`, in plane order.
  void (*unpack)(const PackedRow& row, int64_t begin, int64_t end, float* weights);
  /// Sets a column of y from one row of x, or from kPackedRows of them. Each block of x is in plane
  /// order, and is followed by minus the sum of its vectors, times the zero if all blocks share it.
  void (*dotOne)(const PackedRow& row, const float* x, float* y);
  void (*dotMany)(const PackedRow& row, const float* x, float* y);
};

}  // namespace regrad::kernels
