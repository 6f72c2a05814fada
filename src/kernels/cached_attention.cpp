// The heads of a group are rows of one product, so their keys and values are read once. The keys
// are cut into spans at fixed positions. Each span has a softmax of its own, and the spans are then
// merged in order, as in FlashAttention. So a token's result has the same bits whether it came
// alone or within a prompt, and whichever thread took each span.
#include "kernels/cached_attention.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "base/error.hpp"
#include "kernels/gemm/blocking.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention_rows-inl.hpp"
#include "kernels/streamed_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace scores;
using gemm::Range;
using Region = gemm::Region<float>;

/// `Stored` is float, or the bits of a float16.
template <class Stored>
class CachedPlan {
 public:
  CachedPlan(const CachedAttentionShape& shape, int threads)
      : s_(shape),
        group_(s_.heads / s_.sharedHeads),
        blocks_(gemm::Split::atMost(kBlockRows, s_.queries * group_, streamed::kMostRows)),
        splitsKeys_(s_.queries == 1 || s_.queries * group_ <= streamed::kMostRows),
        freshKeysEach_(roundUp(s_.freshKeys, kBlock) * s_.width + kLanes),
        partStride_(roundUp(s_.valueWidth + 2, gemm::kLine<float>)) {
    const int64_t rows = blocks_.largest();
    freshKeys_ = scratch_.reserve(s_.sharedHeads * freshKeysEach_);
    queries_ = scratch_.reserve(rows * s_.width, threads);
    scores_ = scratch_.reserve(rows * kScoreStride, threads);
    merged_ = scratch_.reserve(rows * partStride_, threads);
    const int64_t tasks = ceilDiv(s_.capacity, kSpan) * s_.sharedHeads * blocks_.count();
    parts_ = splitsKeys_ ? scratch_.reserve(tasks * rows * partStride_)
                         : scratch_.reserve(rows * partStride_, threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    const int64_t held = *call.in<int64_t>(5);
    require(held >= 0 && held <= s_.capacity - s_.freshKeys,
            "a cache of {} tokens has no room for {} after {}", s_.capacity, s_.freshKeys, held);
    gemm::runTasks(call.pool, s_.sharedHeads, s_.freshKeys > kLanes,
                   [&](int64_t head, int) { packFreshKeys(call, head); });
    const int64_t spans = ceilDiv(held + s_.freshKeys, kSpan);
    const int64_t blocks = s_.sharedHeads * blocks_.count();
    const auto taskOf = [&](int64_t block, int worker) {
      return Task{call, worker, held, block / blocks_.count(), blocks_[block % blocks_.count()]};
    };
    if (!splitsKeys_) {
      call.pool.run(blocks, [&](int64_t block, int worker) {
        const Task task = taskOf(block, worker);
        packQueries(task);
        merge(task, spans, [&](int64_t span) { return attend(task, span, task[parts_]); });
      });
      return;
    }
    const auto partOf = [&](int64_t i) {
      return parts_.in(call) + i * blocks_.largest() * partStride_;
    };
    call.pool.run(blocks * spans, [&](int64_t i, int worker) {
      const Task task = taskOf(i / spans, worker);
      packQueries(task);
      attend(task, i % spans, partOf(i));
    });
    for (int64_t block = 0; block < blocks; ++block)
      merge(taskOf(block, 0), spans, [&](int64_t span) { return partOf(block * spans + span); });
  }

 private:
  static constexpr int64_t kBlock = CachedAttentionShape::kBlock;
  static constexpr int64_t kSpan = 2 * kBlock;
  static constexpr int64_t kBlockRows = 48;
  /// The products of a run of keys are stored in whole vectors, from any position.
  static constexpr int64_t kScoreStride = kSpan + gemm::kLine<float>;

  /// Some rows of one shared head. Row r is query r / group, and member r % group of the group.
  struct Task {
    const Call& call;
    int worker;
    int64_t held, head;
    Range rows;

    float* operator[](const Region& region) const { return region.in(call, worker); }
  };

  int64_t offsetOf(const Task& task, int64_t i, CachedAttentionShape::Strides strides) const {
    const int64_t row = task.rows.begin + i;
    return row / group_ * strides.query + (task.head * group_ + row % group_) * strides.head;
  }

  /// In blocks, as the cache has them.
  void packFreshKeys(const Call& call, int64_t head) const {
    float* const packed = freshKeys_.in(call) + head * freshKeysEach_;
    // The lanes past the last key are multiplied too, and subnormal ones would be slow.
    for (int64_t key = 0; key < roundUp(s_.freshKeys, kLanes); ++key) {
      float* to = packed + key / kBlock * kBlock * s_.width + key % kBlock;
      const float* from =
          call.in(1) + std::min(key, s_.freshKeys - 1) * s_.k.query + head * s_.k.head;
      for (int64_t i = 0; i < s_.width; ++i) to[i * kBlock] = from[i];
    }
  }

  void packQueries(const Task& task) const {
    for (int64_t i = 0; i < task.rows.size; ++i) {
      std::copy_n(task.call.in(0) + offsetOf(task, i, s_.q), s_.width,
                  task[queries_] + i * s_.width);
    }
  }

  /// The block of the keys (input 3) or the values (4) that holds a position; null past the last.
  const Stored* cached(const Task& task, size_t input, int64_t position) const {
    if (position >= task.held) return nullptr;
    const int64_t width = input == 3 ? s_.width : s_.valueWidth;
    return task.call.template in<Stored>(input) +
           (position / kBlock * s_.sharedHeads + task.head) * kBlock * width;
  }

  /// How many of `keys` it takes to reach the last that some row sees.
  int64_t keysNeeded(const Task& task, Range keys) const {
    int64_t reach = 0;
    for (int64_t i = task.rows.size; i-- > 0 && reach < keys.size;) {
      const float* mask = task.call.in(6) + offsetOf(task, i, s_.mask) + keys.begin;
      reach += reachOf(mask + reach, keys.size - reach);
    }
    return reach;
  }

  void multiplyKeys(const Task& task, Range keys) const {
    const auto product = [&](int64_t at, int64_t count) {
      return streamed::Product{task.rows.size,
                               roundUp(count, kLanes),
                               s_.width,
                               {task[queries_], s_.width},
                               {task[scores_] + at - keys.begin, kScoreStride}};
    };
    const int64_t old = std::clamp(task.held, keys.begin, keys.end());
    for (int64_t at = keys.begin; at < old; at += kBlock) {
      const Stored* next =
          at + kBlock < old ? cached(task, 3, at + kBlock) : cached(task, 4, keys.begin);
      // Half a block is the least that keeps the multipliers busy.
      const int64_t count = std::min(kBlock, roundUp(old - at, kBlock / 2));
      streamed::multiply(product(at, count), cached(task, 3, at), kBlock, next);
    }
    const float* const fresh = freshKeys_.in(task.call) + task.head * freshKeysEach_;
    for (int64_t at = old; at < keys.end();) {
      const int64_t key = at - task.held, count = std::min(kBlock - key % kBlock, keys.end() - at);
      streamed::multiply(product(at, count),
                         fresh + key / kBlock * kBlock * s_.width + key % kBlock, kBlock);
      at += count;
    }
  }

  void multiplyValues(const Task& task, Range keys, float* part) const {
    const auto product = [&](int64_t at, int64_t count) {
      return streamed::Product{task.rows.size,
                               s_.valueWidth,
                               count,
                               {task[scores_] + at - keys.begin, kScoreStride},
                               {part, partStride_},
                               at > keys.begin};
    };
    const int64_t old = std::clamp(task.held, keys.begin, keys.end());
    for (int64_t at = keys.begin; at < old; at += kBlock) {
      const Stored* next = cached(task, at + kBlock < old ? 4 : 3, at + kBlock);
      streamed::multiply(product(at, std::min(kBlock, old - at)), cached(task, 4, at),
                         s_.valueWidth, next);
    }
    if (old == keys.end()) return;
    const float* fresh = task.call.in(2) + (old - task.held) * s_.v.query + task.head * s_.v.head;
    streamed::multiply(product(old, keys.end() - old), fresh, s_.v.query);
  }

  // A row of a part holds the weighted sum of the values, and then these two.
  float& greatestOf(float* row) const { return row[s_.valueWidth]; }
  float& divisorOf(float* row) const { return row[s_.valueWidth + 1]; }

  /// Turns products into weights that lack their divisors. Each pass takes all rows, since a short
  /// row alone would wait for its own maximum.
  void soften(const Task& task, Range keys, float* part) const {
    for (int64_t i = 0; i < task.rows.size; ++i) {
      const float* mask = task.call.in(6) + offsetOf(task, i, s_.mask) + keys.begin;
      greatestOf(part + i * partStride_) = score(task[scores_] + i * kScoreStride, keys.size,
                                                 s_.scale, [=](auto at) { return at.load(mask); });
    }
    for (int64_t i = 0; i < task.rows.size; ++i) {
      float* const row = task[scores_] + i * kScoreStride;
      const Floats greatest = splat(std::max(greatestOf(part + i * partStride_), kHidden));
      // One chain, so that hidden keys at the end change no bit of the sum.
      Floats sum = zeros();
      for (int64_t at = 0; at < keys.size; at += kLanes) {
        const Floats weights = quickExp(Whole{at}.load(row) - greatest);
        Whole{at}.store(weights, row);
        sum = sum + weights;
      }
      divisorOf(part + i * partStride_) = sumOfLanes(sum);
    }
  }

  /// Fills `part` from one span of the keys. A row that sees none of them gets a divisor of 0.
  float* attend(const Task& task, int64_t span, float* part) const {
    Range keys{span * kSpan, std::min(kSpan, task.held + s_.freshKeys - span * kSpan)};
    keys.size = keysNeeded(task, keys);
    if (keys.size == 0) {
      for (int64_t i = 0; i < task.rows.size; ++i) divisorOf(part + i * partStride_) = 0;
      return part;
    }
    multiplyKeys(task, keys);
    soften(task, keys, part);
    multiplyValues(task, keys, part);
    return part;
  }

  void mergeRow(float* sum, float* part) const {
    if (divisorOf(part) == 0) return;
    const float gap = greatestOf(part) - greatestOf(sum), factor = std::exp(-std::abs(gap));
    const float ofSum = gap > 0 ? factor : 1, ofPart = gap > 0 ? 1 : factor;
    forEachVector(0, s_.valueWidth, [=](auto at) {
      at.store(hn::MulAdd(at.load(sum), splat(ofSum), at.load(part) * splat(ofPart)), sum);
    });
    divisorOf(sum) = divisorOf(sum) * ofSum + divisorOf(part) * ofPart;
    if (gap > 0) greatestOf(sum) = greatestOf(part);
  }

  /// Writes the task's results from partOf(span), in the order of the spans.
  template <class PartOf>
  void merge(const Task& task, int64_t spans, PartOf partOf) const {
    float* const sums = task[merged_];
    std::fill_n(sums, task.rows.size * partStride_, 0.0f);
    for (int64_t i = 0; i < task.rows.size; ++i) greatestOf(sums + i * partStride_) = -kInfinity;
    for (int64_t span = 0; span < spans; ++span) {
      float* const part = partOf(span);
      for (int64_t i = 0; i < task.rows.size; ++i)
        mergeRow(sums + i * partStride_, part + i * partStride_);
    }
    for (int64_t i = 0; i < task.rows.size; ++i) {
      float* const sum = sums + i * partStride_;
      float* y = task.call.out(0) + offsetOf(task, i, {s_.heads * s_.valueWidth, s_.valueWidth});
      scaleRow(sum, y, s_.valueWidth, 1 / divisorOf(sum));
    }
  }

  CachedAttentionShape s_;
  int64_t group_;
  gemm::Split blocks_;  ///< of the rows of a shared head
  bool splitsKeys_;     ///< where the rows are too few to share among threads
  int64_t freshKeysEach_;
  int64_t partStride_;
  gemm::ScratchLayout<float> scratch_;
  Region freshKeys_, queries_, scores_, merged_, parts_;
};

Kernel cachedAttentionKernel(const CachedAttentionShape& shape, int threads) {
  return shape.isHalf ? gemm::kernelOf(CachedPlan<uint16_t>(shape, threads))
                      : gemm::kernelOf(CachedPlan<float>(shape, threads));
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(cachedAttentionKernel);

Kernel cachedAttention(const CachedAttentionShape& shape, int threads) {
  return HWY_DYNAMIC_DISPATCH(cachedAttentionKernel)(shape, threads);
}

}  // namespace regrad::kernels
#endif
