#include "comm/collectives.hpp"

#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad::comm {
namespace {

using Transfers = std::vector<World::Transfer>;

Buffer partIn(const World& world, Buffer buffer, int rank) {
  const Range part = partOf(buffer.size(), rank, world.size());
  return buffer.subspan(part.begin, part.size());
}

template <class T>
void addTo(T* __restrict sums, const T* __restrict terms, size_t count) {
  // The compiler vectorises a loop of a fixed length.
  constexpr size_t kLine = kAlignment / sizeof(T);
  for (; count >= kLine; count -= kLine, sums += kLine, terms += kLine) {
    for (size_t i = 0; i < kLine; ++i) sums[i] += terms[i];
  }
  for (size_t i = 0; i < count; ++i) sums[i] += terms[i];
}

template <class T>
void addTo(Buffer sums, Buffer terms) {
  addTo(reinterpret_cast<T*>(sums.data()), reinterpret_cast<const T*>(terms.data()),
        sums.size() / sizeof(T));
}

}  // namespace

Range partOf(size_t bytes, int rank, int ranks) {
  const auto all = static_cast<int64_t>(bytes);
  const int64_t each = roundUp(ceilDiv(all, ranks), kAlignment);
  return {std::min(all, each * rank), std::min(all, each * (rank + 1))};
}

void reduceScatter(World& world, DType dtype, Buffer buffer, std::vector<std::byte>& scratch,
                   const std::atomic<bool>* inBackground) {
  // What arrives should still be in L2 when it is added, but not come in tiny messages.
  constexpr size_t kInAll = 1 << 20, kLeastFromEach = 256 << 10;
  const size_t longest = partIn(world, buffer, 0).size();
  const size_t stretch =
      roundUp(std::min(longest, std::max(kLeastFromEach, kInAll / world.size())), kAlignment);
  scratch.resize(std::max(scratch.size(), stretch * world.peers().size()));
  for (size_t at = 0; at < longest; at += stretch) {
    const auto pieceOf = [&](int rank) {
      const Buffer part = partIn(world, buffer, rank);
      return at < part.size() ? part.subspan(at, std::min(stretch, part.size() - at)) : Buffer();
    };
    const Buffer own = pieceOf(world.rank());
    Transfers sends, receives;
    for (const int peer : world.peers()) {
      sends.push_back({peer, pieceOf(peer)});
      receives.push_back({peer, Buffer(scratch).subspan(receives.size() * stretch, own.size())});
    }
    world.exchange(sends, receives, inBackground);
    for (const auto& [peer, terms] : receives) {
      dtype == DType::float64 ? addTo<double>(own, terms) : addTo<float>(own, terms);
    }
  }
}

void allGather(World& world, Buffer buffer, const std::atomic<bool>* inBackground) {
  Transfers sends, receives;
  for (const int peer : world.peers()) {
    sends.push_back({peer, partIn(world, buffer, world.rank())});
    receives.push_back({peer, partIn(world, buffer, peer)});
  }
  world.exchange(sends, receives, inBackground);
}

void allReduce(World& world, Tensor& tensor) {
  std::vector<std::byte> scratch;
  reduceScatter(world, tensor.dtype(), bufferOf(tensor), scratch);
  allGather(world, bufferOf(tensor));
}

void broadcast(World& world, Buffer buffer) {
  Transfers sends, receives;
  if (world.rank() == 0) {
    for (const int peer : world.peers()) sends.push_back({peer, partIn(world, buffer, peer)});
  } else {
    receives.push_back({0, partIn(world, buffer, world.rank())});
  }
  world.exchange(sends, receives);
  allGather(world, buffer);
}

}  // namespace regrad::comm
