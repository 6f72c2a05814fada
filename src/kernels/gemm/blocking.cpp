#include "kernels/gemm/blocking.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "base/system.hpp"
#include "kernels/gemm/pack.hpp"

namespace regrad::kernels::gemm {

int64_t cachedBytes() {
  constexpr int64_t kLeast = kBlockElements<std::byte>;
  static const int64_t bytes =
      std::clamp<int64_t>(system::secondLevelCacheBytes() / 2, kLeast, 4 * kLeast);
  return bytes;
}

Split Split::into(int64_t pieces, int64_t total, int64_t grain) {
  const int64_t grains = ceilDiv(total, grain);
  Split split;
  split.total_ = total;
  split.grain_ = grain;
  split.count_ = std::clamp<int64_t>(pieces, 1, grains);
  split.grainsEach_ = grains / split.count_;
  split.largerPieces_ = grains % split.count_;
  split.largest_ = split[0].size;
  return split;
}

Split Split::atMost(int64_t size, int64_t total, int64_t grain) {
  const int64_t pieces = ceilDiv(ceilDiv(total, grain), std::max<int64_t>(1, size / grain));
  return into(pieces == 1 && total > grain && takenByForce(Path::blocks) ? 3 : pieces, total,
              grain);
}

int64_t partsUpTo(int64_t limit) {
  if (limit < 2) return takenByForce(Path::parts) ? 2 : 1;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(limit));
}

Grid chooseGrid(TileShape tile, int64_t rows, int64_t columns, int64_t depth, int64_t mostColumns,
                int64_t copies, int threads) {
  // What it costs to bring one element of each operand into a task's cache, in multiply-adds.
  constexpr double kLeftCost = 4;
  constexpr double kRightCost = 8;
  // Other kernels share a tensor out by rows, so a result that is cut by columns changes cores.
  constexpr double kCrossingCost = 48;
  const int64_t fewest = Split::atMost(mostColumns, columns, tile.columns).count();
  const int64_t most = std::min(ceilDiv(columns, tile.columns), fewest + threads - 1);

  Grid best;
  double soonest = std::numeric_limits<double>::infinity();
  for (int64_t across = fewest; across <= most; ++across) {
    // A few tasks for each thread balance well enough.
    const int64_t deepest =
        std::min<int64_t>(threads, 1 + 2 * int64_t{threads} / (copies * across));
    for (int64_t down = 1; down <= deepest; ++down) {
      const Grid grid{Split::into(down, rows, tile.rows),
                      Split::into(across, columns, tile.columns)};
      const auto height = static_cast<double>(grid.rows.largest());
      const auto width = static_cast<double>(grid.columns.largest());
      const auto turns = static_cast<double>(ceilDiv(copies * grid.count(), threads));
      const double crossing =
          1 - std::min(1.0, static_cast<double>(copies * grid.rows.count()) / threads);
      const double each = 1 + kCrossingCost * crossing / static_cast<double>(depth);
      const double time = turns * (each * height * width + kLeftCost * height + kRightCost * width);
      if (time < soonest) {
        soonest = time;
        best = grid;
      }
    }
  }
  return best;
}

int usefulThreads(double multiplyAdds, int threads) {
  constexpr double kLeastShare = 1e5;  // about two microseconds
  if (threads > 1 && takenByForce(Path::threads)) return threads;
  return static_cast<int>(std::clamp<double>(multiplyAdds / kLeastShare, 1, threads));
}

void runTasks(ThreadPool& pool, int64_t count, bool shared, ThreadPool::Task task) {
  // Many small tasks go in runs, since claiming one can cost as much as doing it.
  const Split runs =
      Split::into(shared ? int64_t{32} * pool.size() : 1, std::max<int64_t>(count, 1));
  pool.run(std::min(count, runs.count()), [&](int64_t run, int worker) {
    const Range range = runs[run];
    for (int64_t i = range.begin; i < range.end(); ++i) task(i, worker);
  });
}

Ints evenSteps(int64_t count, int64_t stride) {
  Ints steps(count);
  for (int64_t p = 0; p < count; ++p) steps[p] = p * stride;
  return steps;
}

template <class T>
PartialSums<T>::PartialSums(int64_t parts, int64_t rows, int64_t columns, ScratchLayout<T>& scratch)
    : parts_(parts), rows_(rows), columns_(columns), partStride_(staggered<T>(rows * columns)) {
  if (parts > 1) memory_ = scratch.reserve(parts * partStride_);
}

template <class T>
Rows<T> PartialSums<T>::part(int64_t part, Rows<T> result, const Call& call) const {
  return parts_ == 1 ? result : Rows<T>{memory_.in(call) + part * partStride_, columns_};
}

template <class T>
void PartialSums<T>::combine(Rows<T> result, const Call& call) const {
  if (parts_ == 1) return;
  constexpr int64_t kTaskReads = 16 << 10;  // a few microseconds of reading
  const Split split = Split::atMost(kTaskReads / (parts_ * columns_), rows_);
  call.pool.run(split.count(), [&](int64_t task, int) {
    const Range rows = split[task];
    for (int64_t i = rows.begin; i < rows.end(); ++i) {
      sumParts(memory_.in(call) + i * columns_, parts_, partStride_, result[i], columns_);
    }
  });
}

template class PartialSums<float>;
template class PartialSums<double>;

Kernel packingEachRun(Prepacked prepacked, const Epilogue& epilogue) {
  const size_t packedBytes = roundUp(static_cast<int64_t>(prepacked.packedBytes), kAlignment);
  const size_t scratchBytes = std::max(prepacked.pack.scratchBytes, prepacked.kernel.scratchBytes);
  return {[packedBytes, count = epilogue.inputs(), steps = std::move(prepacked)](const Call& call) {
            void* const packed = call.scratch;
            std::byte* const scratch = call.scratch + packedBytes;
            steps.pack.run({call.inputs + 1, &packed, scratch, call.pool});
            const void* inputs[4];
            std::copy_n(call.inputs, count, inputs);
            inputs[1] = packed;
            steps.kernel.run({inputs, call.outputs, scratch, call.pool});
          },
          packedBytes + scratchBytes};
}

Prepacked withCopiedOperand(Kernel kernel, size_t bytes) {
  return {.pack = {[bytes](const Call& call) {
            std::copy_n(call.in<std::byte>(0), bytes, call.out<std::byte>(0));
          }},
          .packedBytes = bytes,
          .format = "copy " + std::to_string(bytes),
          .kernel = std::move(kernel)};
}

}  // namespace regrad::kernels::gemm
