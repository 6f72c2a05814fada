#pragma once

#include "base/dtype.hpp"
#include "comm/world.hpp"

// Operations on a buffer that is cut into one part for each rank. Each rank sums its own part and
// hands the result round, so all get the same bits, and each sends and receives less than twice
// the buffer however many they are.

namespace regrad::comm {

using Buffer = std::span<std::byte>;

/// Of elements or of bytes.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// The bytes of a buffer that `rank` owns. They start on a cache line, and may be none.
Range partOf(size_t bytes, int rank, int ranks);

/// Leaves in each rank's own part the sum of all ranks' float32 or float64 elements.
void reduceScatter(World& world, DType dtype, Buffer buffer, std::vector<std::byte>& scratch,
                   const std::atomic<bool>* inBackground = nullptr);
/// Fills each part with its owner's.
void allGather(World& world, Buffer buffer, const std::atomic<bool>* inBackground = nullptr);

void allReduce(World& world, Tensor& tensor);
/// From rank 0.
void broadcast(World& world, Buffer buffer);

inline Buffer bufferOf(Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.mutable_data()), tensor.nbytes()};
}

}  // namespace regrad::comm
