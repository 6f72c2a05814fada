#include "data/elements.hpp"

#include <algorithm>

#include "base/dtype.hpp"

namespace regrad::data {
namespace {

void copyFromColumnMajor(const Ints& shape, int64_t width, const std::byte* from, std::byte* to) {
  Ints strides = denseStrides(Ints(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  forEachIndex(shape, [&](const Index& index, int64_t position) {
    std::copy_n(from + offsetOf(index, strides) * width, width, to + position * width);
  });
}

void swapByteOrder(DType dtype, std::span<std::byte> bytes) {
  const bool is_complex = dtype == DType::complex64 || dtype == DType::complex128;
  const int64_t width = bytesOf(dtype) / (is_complex ? 2 : 1);
  if (width == 1) return;
  for (auto number = bytes.begin(); number != bytes.end(); number += width) {
    std::reverse(number, number + width);
  }
}

}  // namespace

void checkSize(const StoredArray& stored, size_t found) {
  require(stored.shape.size() <= kMaxRank, "the array has {} axes; the limit is {}",
          stored.shape.size(), kMaxRank);
  const uint64_t promised = bytesOf(stored.dtype, product(stored.shape));
  if (promised == found) return;
  fail("the header promises {} {}, which is {} bytes, but {} follow: the file is {}",
       dtype_name(stored.dtype), toString(stored.shape), promised, found,
       found < promised ? "truncated or damaged" : "damaged, or holds more than one array");
}

Tensor readElements(const StoredArray& stored, ByteSpan bytes) {
  checkSize(stored, bytes.size());
  Tensor array(stored.dtype, stored.shape);
  const std::span elements(static_cast<std::byte*>(array.mutable_data()), bytes.size());
  if (stored.column_major) {
    copyFromColumnMajor(stored.shape, bytesOf(stored.dtype), bytes.data(), elements.data());
  } else {
    std::ranges::copy(bytes, elements.begin());
  }
  if (stored.order != std::endian::native) swapByteOrder(stored.dtype, elements);
  if (stored.dtype == DType::boolean) {  // NumPy takes any other byte for true; C++ does not
    for (std::byte& flag : elements) flag = std::min(flag, std::byte{1});
  }
  return array;
}

}  // namespace regrad::data
