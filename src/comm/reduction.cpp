#include "comm/reduction.hpp"

#include <cstring>

#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad::comm {
namespace {

/// Small enough to start early, and large enough that a message's fixed cost does not count.
int64_t bucketBytes(int64_t ranks) {
  constexpr int64_t kLeast = 4 << 20, kLeastForARank = 256 << 10;
  return std::max(kLeast, kLeastForARank * ranks);
}

void copyOver(Buffer to, const std::byte* from, ThreadPool& pool) {
  constexpr int64_t kPiece = 1 << 20;
  const int64_t bytes = std::ssize(to);
  pool.run(ceilDiv(bytes, kPiece), [&](int64_t piece, int /*worker*/) {
    const int64_t at = piece * kPiece;
    std::memcpy(to.data() + at, from + at, std::min(kPiece, bytes - at));
  });
}

}  // namespace

Reduction::Reduction(World& world, const std::vector<TensorView>& likes,
                     const std::vector<size_t>& order)
    : world_(world), slots_(likes.size()) {
  const int64_t enough = bucketBytes(world.size());
  int64_t total = 0;
  for (const size_t i : order) {
    const int64_t bytes = roundUp(likes[i].nbytes(), kAlignment);
    // A large tensor may come late, as an embedding does, and should hold up no others.
    if (buckets_.empty() || buckets_.back().dtype != likes[i].dtype() ||
        std::max(buckets_.back().bytes, bytes / 2) >= enough) {
      buckets_.push_back({likes[i].dtype(), total});
    }
    slots_[i] = {.bucket = buckets_.size() - 1, .offset = buckets_.back().bytes};
    buckets_.back().bytes += bytes;
    ++buckets_.back().members;
    total += bytes;
  }
  memory_ = Tensor::zeros(DType::uint8, {total});
  for (size_t i = 0; i < likes.size(); ++i) {
    Slot& slot = slots_[i];
    const std::byte* place = bufferOf(memory_).data() + buckets_[slot.bucket].start + slot.offset;
    slot.tensor = Tensor({likes[i].dtype(), place, likes[i].shape()}, nullptr);
  }
}

void Reduction::begin(bool gathers) {
  for (Slot& slot : slots_) slot.isFilled = false;
  for (Bucket& bucket : buckets_) bucket.missing = bucket.members;
  inBackground_ = true;
  worker_ = std::async(std::launch::async, [this, gathers] { reduceAll(gathers); });
}

void Reduction::add(size_t i, const void* term, ThreadPool* pool) {
  Slot& slot = slots_[i];
  if (term == nullptr) {
    std::ranges::fill(bufferOf(slot.tensor), std::byte{0});
  } else {
    copyOver(bufferOf(slot.tensor), static_cast<const std::byte*>(term), *pool);
  }
  slot.isFilled = true;
  const std::scoped_lock lock(mutex_);
  if (--buckets_[slot.bucket].missing == 0) filled_.notify_one();
}

void Reduction::close() {
  inBackground_ = false;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!has(i)) add(i, nullptr);
  }
}

void Reduction::finish() {
  close();
  worker_.get();
}

void Reduction::reduceAll(bool gathers) {
  for (const Bucket& bucket : buckets_) {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return bucket.missing == 0; });
    lock.unlock();
    const Buffer buffer = bufferOf(memory_).subspan(bucket.start, bucket.bytes);
    reduceScatter(world_, bucket.dtype, buffer, scratch_, &inBackground_);
    if (gathers) allGather(world_, buffer, &inBackground_);
  }
}

Range Reduction::shardOf(size_t i, int rank) const {
  const Slot& slot = slots_[i];
  const Range part = partOf(buckets_[slot.bucket].bytes, rank, world_.size());
  const auto element = [&](int64_t byte) {
    return std::clamp<int64_t>((byte - slot.offset) / bytesOf(slot.tensor.dtype()), 0,
                               slot.tensor.size());
  };
  return {element(part.begin), element(part.end)};
}

void Reduction::gatherShards(const std::vector<std::pair<size_t, Buffer>>& tensors) const {
  std::vector<World::Transfer> sends, receives;
  for (const auto& tensor : tensors) {
    const auto shard = [&](int rank) {
      const Range range = shardOf(tensor.first, rank);
      const int64_t width = bytesOf(sum(tensor.first).dtype());
      return tensor.second.subspan(range.begin * width, range.size() * width);
    };
    for (const int peer : world_.peers()) {
      sends.push_back({peer, shard(world_.rank())});
      receives.push_back({peer, shard(peer)});
    }
  }
  world_.exchange(sends, receives);
}

}  // namespace regrad::comm
