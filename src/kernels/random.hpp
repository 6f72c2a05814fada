#pragma once

#include "base/kernel.hpp"

namespace regrad::kernels {

/// (int64 seed and step) -> float32 numbers in [0, 1), to the bits of ops::kRandom.
Kernel randomUniform(int64_t count, uint32_t stream);

/// One counter of the generator gives this many neighbouring numbers.
constexpr int64_t kDrawnTogether = 4;

/// `count` of those numbers from position `begin`, which is a multiple of kDrawnTogether.
void drawUniform(const int64_t* key, uint32_t stream, int64_t begin, int64_t count, float* numbers);

}  // namespace regrad::kernels
