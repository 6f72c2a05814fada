#include "generate/memory.hpp"

#include <cstring>

#include "base/memory.hpp"
#include "ops/cache.hpp"

namespace regrad::generate {
namespace {

Tensor firstRows(const Tensor& whole, int64_t axis, int64_t count) {
  Ints shape = whole.shape();
  const int64_t runs = product(std::span(shape).first(axis));
  shape[axis] = count;
  Tensor part(whole.dtype(), shape);
  for (int64_t run = 0; run < runs && part.size() > 0; ++run) {
    std::memcpy(static_cast<std::byte*>(part.mutable_data()) + part.nbytes() / runs * run,
                static_cast<const std::byte*>(whole.data()) + whole.nbytes() / runs * run,
                part.nbytes() / runs);
  }
  return part;
}

}  // namespace

Memory::Memory(const std::vector<Past>& pasts, std::optional<DType> cacheType)
    : pasts_(&pasts), blocks_(pasts.size()) {
  for (const Past& past : pasts) {
    if (cacheType && past.grows()) blocks_[whole_.size()].emplace(*cacheType, past.rowSize());
    whole_.push_back(Tensor::zeros(past.dtype, past.empty));
  }
}

std::vector<TensorView> Memory::pasts() const {
  std::vector<TensorView> views;
  views.reserve(whole_.size());
  for (const std::optional<CacheTensor>& cache : blocks_)
    views.push_back(cache ? cache->blocks() : whole_[views.size()]);
  return views;
}

int64_t Memory::bytes() const {
  int64_t bytes = 0;
  for (const TensorView& past : pasts()) bytes += static_cast<int64_t>(past.nbytes());
  return bytes;
}

void Memory::rewind(int64_t count) {
  if (count == std::ssize(tokens_)) return;
  // A recurrent state has no rows, and a sliding window has lost its first.
  for (size_t i = 0; const Past& past : *pasts_) {
    const bool hasAllRows = past.axis && whole_[i].shape()[*past.axis] == std::ssize(tokens_);
    if (!blocks_[i++] && !past.isOfPrompt && !hasAllRows) count = 0;
  }
  std::vector<Tensor> kept = whole_;
  for (size_t i = 0; i < kept.size(); ++i) {
    const Past& past = (*pasts_)[i];
    if (count == 0) {
      kept[i] = Tensor::zeros(past.dtype, past.empty);
    } else if (!blocks_[i] && past.grows()) {
      kept[i] = firstRows(kept[i], past.axis.value_or(0), count);
    }
  }
  whole_ = std::move(kept);
  tokens_.resize(count);
}

void Memory::reserve(int64_t needed, int64_t wanted) {
  if (needed <= capacity_) return;
  const int64_t capacity = roundUp(std::max(needed, wanted), ops::kCacheBlock);
  // If memory runs out midway, the tensors differ in size until the next call evens them.
  capacity_ = 0;
  std::vector<CacheTensor*> caches;
  for (std::optional<CacheTensor>& cache : blocks_) {
    if (cache) caches.push_back(&*cache);
  }
  // Several share an allocation, which then has huge pages. With all in one, the old cache would be
  // whole until the new one is.
  constexpr int64_t kSharedBytes = 12 << 20;
  for (auto next = caches.begin(); next != caches.end();) {
    int64_t bytes = 0;
    auto end = next;
    while (end != caches.end() && bytes < kSharedBytes) bytes += (*end++)->bytesFor(capacity);
    const std::shared_ptr<std::byte> memory = allocate(bytes);
    for (std::byte* place = memory.get(); next != end; place += (*next++)->bytesFor(capacity))
      (*next)->grow(capacity, std::ssize(tokens_), {memory, place});
  }
  capacity_ = capacity;
}

void Memory::append(std::span<const int64_t> tokens, std::vector<std::optional<Tensor>>& presents,
                    const std::vector<CacheLayout>& layouts) {
  for (size_t i = 0, growing = 0; i < presents.size(); ++i) {
    std::optional<CacheTensor>& cache = blocks_[i];
    const std::optional<Tensor>& rows = presents[i];
    if (cache && rows) cache->write(*rows, std::ssize(tokens_), layouts.at(growing++));
  }
  for (size_t i = 0; i < presents.size(); ++i) {
    std::optional<Tensor>& present = presents[i];
    if (present && !blocks_[i]) whole_[i] = std::move(*present);
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

}  // namespace regrad::generate
