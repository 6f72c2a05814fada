#pragma once

#include <cstdint>

namespace regrad::kernels {

/// A matrix to copy, with its strides in elements.
struct CopyBlock {
  int64_t rows;
  int64_t columns;
  int64_t fromRow;
  int64_t fromColumn;
  int64_t toRow;
  int64_t toColumn;
};

using BlockCopier = void (*)(const void* from, void* to, CopyBlock block);

/// The routine that suits blocks with these strides, and any number of rows and columns.
BlockCopier blockCopier(const CopyBlock& block, int64_t elementBytes);

}  // namespace regrad::kernels
