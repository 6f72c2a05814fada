#pragma once

#include <bit>

#include "base/ints.hpp"
#include "data/bytes.hpp"
#include "regrad/tensor.hpp"

namespace regrad::data {

/// What a file's header says of the elements after it.
struct StoredArray {
  DType dtype = DType::float32;
  Ints shape{};
  std::endian order = std::endian::native;
  bool column_major = false;
};

/// A dense copy in this machine's byte order. Allocates only if `bytes` is just the size promised.
Tensor readElements(const StoredArray& stored, ByteSpan bytes);

}  // namespace regrad::data
