#pragma once

#include <vector>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/kernel.hpp"

// Kernels that move elements of 1, 2, 4 or 8 bytes. Strides and offsets are in elements.

namespace regrad::kernels {

/// A box of elements to copy from one input into the output.
struct CopyPiece {
  Ints shape;
  Ints fromStrides;  ///< 0 broadcasts, and any sign is allowed
  Ints toStrides;    ///< positive
  int64_t toOffset = 0;
};

/// (one input for each piece) -> out. The pieces do not overlap. If `zeroCount` is not 0, that many
/// elements of the output are set to zero first.
Kernel copy(const std::vector<CopyPiece>& pieces, int64_t elementBytes, int64_t zeroCount = 0);

/// Indexing along the middle axis of a dense table[outer, size, inner], by indices that broadcast
/// to [outer, count, inner]. An index from -size to -1 counts from the end. One outside
/// [-size, size) is an Error that gives its value and the size, thrown with no access out of
/// bounds.
struct Indexing {
  int64_t outer = 1;
  int64_t size = 1;
  int64_t count = 1;
  int64_t inner = 1;
  DType indexType = DType::int64;  ///< or int32
  bool indexHasOuter = false;      ///< the dense indices are [outer or 1, count, inner or 1]
  bool indexHasInner = false;
};

/// (table, indices) -> out[outer, count, inner]
Kernel gather(const Indexing& indexing, int64_t elementBytes);
/// (table, indices, updates[outer, count, inner]) -> table with the updates added in order, in
/// float32 or float64. The output may be the same memory as the table. With `fromZeros` the table
/// is not read.
Kernel scatterAdd(const Indexing& indexing, bool fromZeros, DType dtype = DType::float32);

}  // namespace regrad::kernels
