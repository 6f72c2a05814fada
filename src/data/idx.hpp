#pragma once

#include "data/elements.hpp"

// IDX, the format of MNIST: two zero bytes, a type code, a rank, the sizes and the elements, all
// big-endian.

namespace regrad::data {

bool isIdx(ByteSpan bytes);
ArrayInFile locateIdx(const Bytes& file);

}  // namespace regrad::data
