#pragma once

#include <bit>

#include "base/file.hpp"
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

/// An array where it lies in a file.
struct ArrayInFile {
  StoredArray stored;
  Bytes elements;
};
using ArraysInFile = std::map<std::string, ArrayInFile>;

/// Throws unless the array takes just `found` bytes.
void checkSize(const StoredArray& stored, size_t found);

/// A dense copy in this machine's byte order. Allocates only if `bytes` is just the size promised.
Tensor readElements(const StoredArray& stored, ByteSpan bytes);

}  // namespace regrad::data
