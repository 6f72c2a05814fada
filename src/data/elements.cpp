#include "data/elements.hpp"

#include <algorithm>
#include <utility>

#include "base/dtype.hpp"
#include "base/mapped_files.hpp"
#include "data/text.hpp"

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

Tensor readStrings(const StoredArray& stored, ByteSpan bytes) {
  const int64_t width = stored.elementBytes();
  std::vector<std::byte> ordered(bytes.size());
  if (stored.column_major) {
    copyFromColumnMajor(stored.shape, width, bytes.data(), ordered.data());
    bytes = ordered;
  }
  const char* wide = stored.order == std::endian::big ? "UTF-32BE" : "UTF-32LE";
  std::vector<std::string> texts;
  for (; !bytes.empty(); bytes = bytes.subspan(width)) {
    const Bytes text = stored.character_bytes == 1 ? Bytes{bytes.first(width)}
                                                   : transcode(bytes.first(width), wide, "UTF-8");
    texts.emplace_back(asText(text.span).substr(0, asText(text.span).find_last_not_of('\0') + 1));
  }
  return Tensor::strings(texts, stored.shape);
}

Tensor readNumbers(const StoredArray& stored, ByteSpan bytes) {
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

}  // namespace

int64_t StoredArray::elementBytes() const {
  return dtype == DType::string ? int64_t{characters} * character_bytes : bytesOf(dtype);
}

void checkSize(const StoredArray& stored, size_t found) {
  require(stored.shape.size() <= kMaxRank, "the array has {} axes; the limit is {}",
          stored.shape.size(), kMaxRank);
  const uint64_t promised = product(Ints{product(stored.shape), stored.elementBytes()});
  if (promised == found) return;
  fail("the header promises {} {}, which is {} bytes, but {} follow: the file is {}",
       dtype_name(stored.dtype), toString(stored.shape), promised, found,
       found < promised ? "truncated or damaged" : "damaged, or holds more than one array");
}

Tensor readElements(const StoredArray& stored, ByteSpan bytes) {
  checkSize(stored, bytes.size());
  const auto read = stored.dtype == DType::string ? readStrings : readNumbers;
  return MappedFiles(bytes).guard([&] { return read(stored, bytes); });
}

Tensor readRows(const ArrayInFile& array, std::span<const int64_t> rows) {
  StoredArray part = array.stored;
  const int64_t all = std::exchange(part.shape[0], std::ssize(rows));
  // In column-major order, the elements of a row lie `all` apart.
  const int64_t row_bytes = std::ssize(array.elements.span) / all;
  const int64_t piece = part.column_major ? part.elementBytes() : row_bytes;
  std::vector<std::byte> gathered;
  gathered.reserve(rows.size() * row_bytes);
  for (int64_t done = 0; done < row_bytes; done += piece) {
    for (const int64_t row : rows) {
      const ByteSpan from = array.elements.span.subspan(done * all + row * piece, piece);
      gathered.insert(gathered.end(), from.begin(), from.end());
    }
  }
  return readElements(part, gathered);
}

Tensor takeRows(const TensorView& array, std::span<const int64_t> rows) {
  Ints shape = array.shape();
  const int64_t all = shape.empty() ? 0 : std::exchange(shape[0], std::ssize(rows));
  const size_t width = all > 0 ? array.nbytes() / all : 0;
  std::vector<std::byte> gathered;
  for (const int64_t row : rows) {
    require(row < all, "an array of shape {} has no row {}", toString(array.shape()), row);
    const std::byte* from = static_cast<const std::byte*>(array.data()) + row * width;
    gathered.insert(gathered.end(), from, from + width);
  }
  return Tensor::copy_of({array.dtype(), gathered.data(), shape});
}

ArrayInFile inMemory(const Tensor& tensor) {
  return {{tensor.dtype(), tensor.shape()},
          {{static_cast<const std::byte*>(tensor.data()), tensor.nbytes()},
           std::make_shared<Tensor>(tensor)}};
}

}  // namespace regrad::data
