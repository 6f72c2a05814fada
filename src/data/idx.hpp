#pragma once

#include "data/bytes.hpp"
#include "regrad/tensor.hpp"

// IDX, the format of MNIST: two zero bytes, a type code, a rank, the sizes and the elements, all
// big-endian.

namespace regrad::data {

bool isIdx(ByteSpan bytes);
Tensor parseIdx(ByteSpan bytes);

}  // namespace regrad::data
