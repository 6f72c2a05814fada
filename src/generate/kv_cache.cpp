#include "generate/kv_cache.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "ops/cache.hpp"

namespace regrad::generate {
namespace {

using ops::kCacheBlock;

/// Each element of a token goes to a line of its own, so the tokens of a block go together.
template <class Bits>
void writeKeys(const Bits* rows, int64_t count, int64_t rowSize, Bits* block) {
  for (int64_t i = 0; i < rowSize; ++i) {
    for (int64_t token = 0; token < count; ++token)
      block[i * kCacheBlock + token] = rows[token * rowSize + i];
  }
}

template <class Bits>
void writeRows(const TensorView& rows, int64_t first, CacheLayout layout, int64_t rowSize,
               Tensor& blocks) {
  const int64_t width = rowSize / layout.heads, end = first + rows.size() / rowSize;
  for (int64_t at = first; at < end;) {
    const int64_t place = at % kCacheBlock;
    const int64_t count = layout.holdsKeys ? std::min(kCacheBlock - place, end - at) : 1;
    const Bits* from = static_cast<const Bits*>(rows.data()) + (at - first) * rowSize;
    Bits* block = static_cast<Bits*>(blocks.mutable_data()) + (at - place) * rowSize;
    at += count;
    if (layout.holdsKeys) {
      writeKeys(from, count, rowSize, block + place);
      continue;
    }
    for (int64_t head = 0; head < layout.heads; ++head)
      std::copy_n(from + head * width, width, block + (head * kCacheBlock + place) * width);
  }
}

}  // namespace

CacheTensor::CacheTensor(DType dtype, int64_t rowSize)
    : rowSize_(rowSize), blocks_(dtype, {0, kCacheBlock * rowSize}) {}

int64_t CacheTensor::bytesFor(int64_t capacity) const {
  return bytesOf(blocks_.dtype(), roundUp(capacity, kCacheBlock) * rowSize_);
}

void CacheTensor::grow(int64_t capacity, int64_t held, const std::shared_ptr<std::byte>& memory) {
  const int64_t used = bytesFor(held);
  if (used > 0) std::memcpy(memory.get(), blocks_.data(), used);
  // The spare keys of a block are multiplied too, and subnormal ones would be slow.
  std::memset(memory.get() + used, 0, bytesFor(capacity) - used);
  blocks_ = {
      {blocks_.dtype(), memory.get(), {ceilDiv(capacity, kCacheBlock), kCacheBlock * rowSize_}},
      memory};
}

void CacheTensor::write(const TensorView& rows, int64_t first, CacheLayout layout) {
  require(rows.dtype() == blocks_.dtype() && rows.size() % rowSize_ == 0 &&
              first + rows.size() / rowSize_ <= blocks_.shape()[0] * kCacheBlock,
          "the model's new keys or values do not fit its cache");
  if (rows.dtype() == DType::float32)
    return writeRows<float>(rows, first, layout, rowSize_, blocks_);
  writeRows<uint16_t>(rows, first, layout, rowSize_, blocks_);
}

}  // namespace regrad::generate
