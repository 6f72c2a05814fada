#pragma once

#include <cstdint>
#include <vector>

#include "base/compact.hpp"
#include "base/dtype.hpp"
#include "base/kernel.hpp"

// Updates of `count` weights. Each output may be the same memory as the input of its name.

namespace regrad::kernels {

/// (w, m, v, g, c[7]) -> (w, m, v), in this order:
///   m = c0 m + c1 g;   v = c2 v + c3 g g;   w = c4 w - c5 m / (sqrt(v) + c6)
Kernel adamUpdate(int64_t count, DType dtype = DType::float32);

/// (w, m, g, c[5]) -> (w, m), in this order:
///   d = g + c0 w;   m = c1 m + c2 d;   w = w - (c3 m + c4 d)
Kernel momentumUpdate(int64_t count, DType dtype = DType::float32);

// Of float32, with state in fewer bits. The operands are those of ops/compact.hpp.

Kernel compress(int64_t count, Compact format);
/// Of an 8-bit format.
Kernel decompress(int64_t count, Compact format);
/// `adamUpdate` for two formats, and `momentumUpdate` for one. They are bfloat16, or else signed8
/// and then unsigned8.
Kernel compactUpdate(int64_t count, const std::vector<Compact>& formats);

}  // namespace regrad::kernels
