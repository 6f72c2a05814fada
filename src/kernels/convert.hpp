#pragma once

#include <vector>

#include "base/dtype.hpp"
#include "base/kernel.hpp"

// Float32 kernels serve other types through these conversions, which give the results of Cast.

namespace regrad::kernels {

/// The routines of this CPU for one type. Those that it lacks are null.
struct Codec {
  void (*load)(const void* array, int64_t stride, float* values, int64_t count) = nullptr;
  void (*store)(const float* values, void* array, int64_t count) = nullptr;
  /// A store and then a load. The result may overwrite the values.
  void (*round)(const float* values, float* result, int64_t count) = nullptr;
  int64_t bytes = 0;  ///< of an element
};

/// The 16-bit floats, int8, uint8 and int32 have all three routines. The narrow types are loaded.
Codec codecOf(DType dtype);

/// An operand of a kernel: `count` elements in a row.
struct Converted {
  size_t index;
  DType dtype;
  int64_t count;
};

struct Conversions {
  size_t inputCount;
  size_t outputCount;
  std::vector<Converted> inputs{};
  std::vector<Converted> outputs{};
};

/// Runs `kernel` with float32 copies in the place of the listed operands.
Kernel throughFloat32(Kernel kernel, const Conversions& conversions);

}  // namespace regrad::kernels
