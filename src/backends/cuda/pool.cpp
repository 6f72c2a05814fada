#include "backends/cuda/pool.hpp"

#include "base/ints.hpp"

namespace regrad::backends::cuda {
namespace {

constexpr size_t kMostIdleBytes = size_t{1} << 30;
// With the one that the caller still holds, these are as many addresses as a plan has graphs for.
constexpr size_t kMostResting = 3;

}  // namespace

std::shared_ptr<std::byte> Pool::take(size_t bytes) {
  bytes = roundUp(bytes, kBlockAlignment);
  std::shared_ptr<std::byte> block = reuse(bytes);
  if (!block) block = gpu_.allocate(bytes, [this] { clear(); });
  std::byte* start = block.get();
  return {start, [pool = weak_from_this(), bytes, block = std::move(block)](std::byte*) mutable {
            if (const auto alive = pool.lock()) alive->takeBack(bytes, std::move(block));
          }};
}

std::shared_ptr<std::byte> Pool::reuse(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!ready_.contains(bytes)) {
    const size_t resting = resting_.count(bytes);
    if (resting == 0 || (resting < kMostResting && idleBytes_ + bytes <= kMostIdleBytes))
      return nullptr;
    gpu_.wait();
    ready_.merge(resting_);
  }
  // The lowest first, so that a call with many results finds each where it was before.
  const auto [first, end] = ready_.equal_range(bytes);
  idleBytes_ -= bytes;
  return std::move(ready_.extract(std::min_element(first, end)).mapped());
}

void Pool::takeBack(size_t bytes, std::shared_ptr<std::byte> block) {
  if (bytes > kMostIdleBytes) return;
  const std::scoped_lock lock(mutex_);
  if (idleBytes_ + bytes > kMostIdleBytes) clear();  // of sizes that may never be asked for again
  resting_.emplace(bytes, std::move(block));
  idleBytes_ += bytes;
}

void Pool::clear() {
  const std::scoped_lock lock(mutex_);
  resting_.clear();
  ready_.clear();
  idleBytes_ = 0;
}

}  // namespace regrad::backends::cuda
