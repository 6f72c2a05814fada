#pragma once

#include <memory>
#include <string>

#include "base/ints.hpp"
#include "base/kernel.hpp"
#include "base/memory.hpp"
#include "kernels/gemm/microkernel.hpp"
#include "kernels/matmul.hpp"

// How a contraction is cut into blocks, tasks and scratch memory. Cuts of the sum change the bits,
// so they depend on the shape alone. Cuts of the result may depend on the thread count.

namespace regrad::kernels::gemm {

/// The terms of a block. A strip of the left operand and its steps fill a quarter of L1.
template <class T>
constexpr int64_t kBlockDepth = 1024 / sizeof(T);
/// The same where each term of a strip lies in a cache line of its own.
constexpr int64_t kStridedDepth = 64;
/// A block of the right operand fills half of a 512 KB L2.
template <class T>
constexpr int64_t kBlockElements = (256 << 10) / sizeof(T);

/// The same for the L2 of this machine. It may cut a result, but never a sum.
int64_t cachedBytes();
template <class T>
int64_t cachedElements() {
  return cachedBytes() / int64_t{sizeof(T)};
}

/// An odd number of cache lines: things that lie so far apart fall in different cache sets.
template <class T>
constexpr int64_t staggered(int64_t elements) {
  return (ceilDiv(elements, kLine<T>) | 1) * kLine<T>;
}

/// A positive `total` cut into pieces that are multiples of `grain`, and differ by one at most.
class Split {
 public:
  Split() = default;
  /// Into `pieces`, or as near to that as there can be.
  static Split into(int64_t pieces, int64_t total, int64_t grain = 1);
  /// Into the fewest pieces that pass neither `size` nor, if that is more, one grain.
  static Split atMost(int64_t size, int64_t total, int64_t grain = 1);

  int64_t count() const { return count_; }
  int64_t largest() const { return largest_; }
  Range operator[](int64_t piece) const {
    const int64_t begin = start(piece);
    return {begin, std::min(total_, start(piece + 1)) - begin};
  }

 private:
  int64_t start(int64_t piece) const {
    return (piece * grainsEach_ + std::min(piece, largerPieces_)) * grain_;
  }

  int64_t total_ = 0;
  int64_t grain_ = 1;
  int64_t count_ = 0;
  int64_t grainsEach_ = 0;
  int64_t largerPieces_ = 0;
  int64_t largest_ = 0;
};

/// The blocks of a result that are each one task.
struct Grid {
  Split rows;
  Split columns;

  int64_t count() const { return rows.count() * columns.count(); }
  Range rowsOf(int64_t task) const { return rows[task / columns.count() % rows.count()]; }
  Range columnsOf(int64_t task) const { return columns[task % columns.count()]; }
};

/// The grid that `threads` finish soonest, for each of `copies` results of one size.
Grid chooseGrid(TileShape tile, int64_t rows, int64_t columns, int64_t depth, int64_t mostColumns,
                int64_t copies, int threads);

/// The parts to cut a sum into, given a limit. A power of two suits the usual thread counts.
int64_t partsUpTo(int64_t limit);

/// As many of `threads` as can each be given enough multiply-adds to repay starting them.
int usefulThreads(double multiplyAdds, int threads);

/// Runs the tasks on the pool, or as worker 0 if they are too little work to be worth sharing.
void runTasks(ThreadPool& pool, int64_t count, bool shared, ThreadPool::Task task);

/// 0, stride, 2 stride, ...
Ints evenSteps(int64_t count, int64_t stride);

/// A part of Call::scratch, of which each worker may have its own.
template <class T>
struct Region {
  int64_t offset = 0;
  int64_t workerStride = 0;

  T* in(const Call& call, int worker = 0) const {
    return reinterpret_cast<T*>(call.scratch) + offset + worker * workerStride;
  }
};

template <class T>
class ScratchLayout {
 public:
  Region<T> reserve(int64_t elements, int workers = 1) {
    const auto own = static_cast<int64_t>(spacedOut(elements * sizeof(T)) / sizeof(T));
    const Region<T> region{elements_, workers > 1 ? own : roundUp(elements, kLine<T>)};
    elements_ += region.workerStride * workers;
    return region;
  }
  size_t bytes() const { return elements_ * sizeof(T); }

 private:
  int64_t elements_ = 0;
};

/// Sums of parts of a contraction, which tasks write side by side and which are then added in
/// order. A single part is written straight to the result.
template <class T>
class PartialSums {
 public:
  PartialSums() = default;
  PartialSums(int64_t parts, int64_t rows, int64_t columns, ScratchLayout<T>& scratch);

  Rows<T> part(int64_t part, Rows<T> result, const Call& call) const;
  void combine(Rows<T> result, const Call& call) const;

 private:
  int64_t parts_ = 1;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t partStride_ = 0;
  Region<T> memory_;
};

/// The kernel of a plan that has `run` and `scratchBytes`.
template <class Plan>
Kernel kernelOf(Plan plan) {
  const size_t scratchBytes = plan.scratchBytes();
  return {[plan = std::move(plan)](const Call& call) { plan.run(call); }, scratchBytes};
}

/// The kernels of a plan that also has `pack`, `packedBytes` and `format`.
template <class Plan>
Prepacked prepackedOf(const std::string& name, Plan plan) {
  const auto shared = std::make_shared<const Plan>(std::move(plan));
  return {.pack = {[shared](const Call& call) { shared->pack(call); }, shared->scratchBytes()},
          .packedBytes = shared->packedBytes(),
          .format = name + " " + toString(shared->format()),
          .kernel = {[shared](const Call& call) { shared->run(call); }, shared->scratchBytes()}};
}

/// A kernel that packs input 1 into its scratch on every run.
Kernel packingEachRun(Prepacked prepacked, const Epilogue& epilogue);

/// For a kernel that has no use for packing: the packed operand is a copy of its first `bytes`.
Prepacked withCopiedOperand(Kernel kernel, size_t bytes);

}  // namespace regrad::kernels::gemm
