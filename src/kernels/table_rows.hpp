#pragma once

#include <cstdint>

#include "base/kernel.hpp"

// Indices are int64, and name rows of a table of `size`. A negative one counts from the end, and
// one that is out of range is an error.

namespace regrad::kernels {

/// (indices[count], list[length]) -> for each index the last position of its row in the list, or
/// `length`. Its time does not depend on `size`.
Kernel places(int64_t count, int64_t length, int64_t size);

/// (table, indices[count], rows) -> the table with those rows replaced in order. The result may be
/// the table's own memory, and then no other row is touched.
Kernel putRows(int64_t count, int64_t size, int64_t rowBytes);

}  // namespace regrad::kernels
