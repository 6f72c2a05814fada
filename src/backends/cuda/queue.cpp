#include "backends/cuda/queue.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/ints.hpp"

namespace regrad::backends::cuda {
namespace {

// The GPU fetches one piece while the host stages the next.
constexpr size_t kPiece = size_t{1} << 20;
constexpr size_t kMostPinned = size_t{64} << 20;

// A blocking stream that is being captured would make the default stream unusable to other threads.
Owned streamOn(Gpu& gpu) {
  return gpu.make(Driver::get().destroyStream, Driver::get().createStream,
                  nv::CU_STREAM_NON_BLOCKING);
}

}  // namespace

Queue::Queue(Gpu& gpu) : gpu_(gpu), stream_(streamOn(gpu)) {}

Handle Queue::branch(size_t number) {
  while (branches_.size() <= number) branches_.push_back(streamOn(gpu_));
  return branches_[number].get();
}

std::byte* Queue::stage(size_t bytes) {
  if (used_ + bytes > capacity_) {
    drain();
    if (capacity_ < kMostPinned) {
      const size_t grown = std::max(4 * capacity_, kPiece);
      pinned_ = gpu_.allocatePinned(grown);
      capacity_ = grown;
    }
  }
  return pinned_.get() + std::exchange(used_, used_ + roundUp(bytes, kBlockAlignment));
}

void Queue::upload(void* to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t piece = std::min(kPiece, bytes - done);
    std::byte* staged = stage(piece);
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    Driver::get().upload(static_cast<std::byte*>(to) + done, staged, piece, stream());
  }
}

void Queue::download(void* to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t piece = std::min(kPiece, bytes - done);
    std::byte* staged = stage(piece);
    Driver::get().download(staged, static_cast<const std::byte*>(from) + done, piece, stream());
    downloads_.push_back({static_cast<std::byte*>(to) + done, staged, piece});
  }
}

void Queue::finish(FunctionRef<void()> downloads) {
  try {
    downloads();
  } catch (...) {
    downloads_.clear();  // their places are about to go
    throw;
  }
  drain();
}

void Queue::drain() {
  const std::vector<Download> arrivals = std::exchange(downloads_, {});
  Driver::get().waitForStream(stream());
  for (const auto& [to, from, bytes] : arrivals) std::memcpy(to, from, bytes);
  used_ = 0;
}

}  // namespace regrad::backends::cuda
