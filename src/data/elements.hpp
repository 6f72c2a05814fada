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
  /// Strings are padded with zeros to this many characters, each of 1 byte or of 4 (UTF-32).
  uint32_t characters = 0;
  int character_bytes = 0;

  int64_t elementBytes() const;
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
/// The same for some rows alone, which must exist.
Tensor readRows(const ArrayInFile& array, std::span<const int64_t> rows);

/// Copies of those rows of an array of any type.
Tensor takeRows(const TensorView& array, std::span<const int64_t> rows);

/// Shares the memory of a tensor of numbers.
ArrayInFile inMemory(const Tensor& tensor);

}  // namespace regrad::data
