#pragma once

#include <string>

#include "data/bytes.hpp"
#include "regrad/tensor.hpp"

// NumPy's npy: a magic string, a version, a Python dict that describes the array, and the elements.

namespace regrad::data {

bool isNpy(ByteSpan bytes);
Tensor parseNpy(ByteSpan bytes);

/// All of an npy file that comes before the elements of `array`.
std::string npyHeader(const TensorView& array);

}  // namespace regrad::data
