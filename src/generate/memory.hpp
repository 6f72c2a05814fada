#pragma once

#include <optional>
#include <vector>

#include "generate/stage.hpp"

namespace regrad::generate {

/// What a decoder remembers: some tokens, and the value of each past after them.
class Memory {
 public:
  /// With a `cacheType`, the pasts that grow are held in blocks of that type. It borrows `pasts`.
  Memory(const std::vector<Past>& pasts, std::optional<DType> cacheType);

  const Tokens& tokens() const { return tokens_; }
  /// As a stage takes them.
  std::vector<TensorView> pasts() const;
  int64_t bytes() const;

  /// Forgets all but the first `count` tokens, or all where a past cannot be cut back.
  void rewind(int64_t count);
  /// Makes room in the blocks for `needed` tokens. If that takes more, it makes room for `wanted`.
  void reserve(int64_t needed, int64_t wanted);
  int64_t capacity() const { return capacity_; }

  /// Takes the tokens that a stage has run, and its results. Each is either a whole present, or for
  /// blocks the new rows.
  void append(std::span<const int64_t> tokens, std::vector<std::optional<Tensor>>& presents,
              const std::vector<CacheLayout>& layouts);

 private:
  const std::vector<Past>* pasts_;
  Tokens tokens_;
  std::vector<Tensor> whole_;
  std::vector<std::optional<CacheTensor>> blocks_;
  int64_t capacity_ = 0;
};

}  // namespace regrad::generate
