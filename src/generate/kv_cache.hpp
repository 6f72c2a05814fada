#pragma once

#include <vector>

#include "regrad/tensor.hpp"

namespace regrad::generate {

/// How attention reads one tensor of a cache: see ops::kCachedAttention.
struct CacheLayout {
  bool holdsKeys = false;
  int64_t heads = 0;
  bool operator==(const CacheLayout&) const = default;
};

/// The keys or the values of one layer, in blocks of tokens, with room for more. It does not know
/// how many are in use.
class CacheTensor {
 public:
  /// `rowSize` is the number of elements of a token.
  CacheTensor(DType dtype, int64_t rowSize);

  /// [blocks, the elements of a block]
  const Tensor& blocks() const { return blocks_; }
  int64_t bytesFor(int64_t capacity) const;
  /// Moves its first `held` tokens to `memory`, which has so many bytes.
  void grow(int64_t capacity, int64_t held, const std::shared_ptr<std::byte>& memory);
  /// Writes `rows`, one for each token, from the position `first`.
  void write(const TensorView& rows, int64_t first, CacheLayout layout);

 private:
  int64_t rowSize_;
  Tensor blocks_;
};

}  // namespace regrad::generate
