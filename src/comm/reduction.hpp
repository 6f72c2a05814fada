#pragma once

#include <condition_variable>
#include <future>

#include "base/thread_pool.hpp"
#include "comm/collectives.hpp"

namespace regrad::comm {

/// Sums a fixed list of tensors over the ranks, again and again, while they are still being
/// computed. They lie in buckets, and a thread sends each bucket off once it is full. It takes
/// the buckets in one order on all ranks, in whatever order a rank's own plan fills them.
class Reduction {
 public:
  /// `likes` give the types and shapes, and `order` lists them as they are likely to arrive.
  Reduction(World& world, const std::vector<TensorView>& likes, const std::vector<size_t>& order);
  Reduction(const Reduction&) = delete;
  Reduction& operator=(const Reduction&) = delete;

  /// Without `gathers`, a rank gets only its own shard of each sum.
  void begin(bool gathers);
  bool has(size_t i) const { return slots_[i].isFilled; }
  /// A null `term` stands for zeros.
  void add(size_t i, const void* term, ThreadPool* pool = nullptr);
  /// Adds zeros for all that is missing.
  void close();
  /// Closes, and waits for the sums. Each `begin` needs it, whatever was thrown since.
  void finish();

  /// Valid until the next `begin`.
  const Tensor& sum(size_t i) const { return slots_[i].tensor; }
  /// The elements of tensor `i` that `rank` sums.
  Range shardOf(size_t i, int rank) const;
  /// Fills each rank's shard of other tensors, each shaped like one of the list, from that rank.
  void gatherShards(const std::vector<std::pair<size_t, Buffer>>& tensors) const;

 private:
  struct Slot {
    Tensor tensor;
    size_t bucket = 0;
    int64_t offset = 0;  ///< in its bucket, in bytes
    bool isFilled = false;
  };
  struct Bucket {
    DType dtype;
    int64_t start = 0;  ///< in the memory of all, in bytes
    int64_t bytes = 0;
    int64_t members = 0;
    int64_t missing = 0;
  };

  void reduceAll(bool gathers);

  World& world_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  Tensor memory_;
  std::vector<std::byte> scratch_;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::atomic<bool> inBackground_ = false;
  std::future<void> worker_;
};

}  // namespace regrad::comm
