#include "kernels/tile/transfer.hpp"

#include <numeric>

#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile/transfer.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::tile::HWY_NAMESPACE {
namespace {

using namespace kernels::HWY_NAMESPACE::vec;

static_assert(kLanes <= kTileSlack);
constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kBytes;
constexpr int64_t kShortRun = 8;  // is summed faster without vectors

/// Calls visit(offset in the array, offset in the tile, length) for each run.
template <class Visit>
HWY_INLINE HWY_FLATTEN void forEachRun(const Runs& runs, int64_t count, Visit visit) {
  const int64_t* start = runs.starts.data();
  for (int64_t at = 0, length = runs.length; at < count; at += length) {
    visit(*start++, at, std::min(length, count - at));
  }
}

// A run may store past its end, where the next run or the slack is.
HWY_INLINE void loadRun(const float* from, float* to, int64_t length) {
  forEachVector(0, length, [=](auto part) { Whole{part.at}.store(part.load(from), to); });
}

HWY_INLINE void loadRun(const uint8_t* from, float* to, int64_t length) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    Whole{i}.store(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes, from + i))), to);
  }
  for (; i < length; ++i) to[i] = from[i];
}

template <class T>
void load(const T* array, const Runs& runs, float* tile, int64_t count) {
  const int64_t stride = runs.stride;
  if (stride == 0) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      const Floats value = splat(array[start]);
      for (int64_t i = 0; i < length; i += kLanes) Whole{at + i}.store(value, tile);
    });
  } else if (stride == 1) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      loadRun(array + start, tile + at, length);
    });
  } else {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      for (int64_t i = 0; i < length; ++i) tile[at + i] = array[start + i * stride];
    });
  }
}

void storeBools(const float* tile, uint8_t* array, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto isZero = hn::RebindMask(kInts, Whole{i}.load(tile) == zeros());
    hn::StoreU(hn::DemoteTo(kBytes, hn::IfThenZeroElse(isZero, hn::Set(kInts, 1))), kBytes,
               array + i);
  }
  for (; i < count; ++i) array[i] = tile[i] != 0;
}

void fold(const float* tile, const Runs& runs, float* array, int64_t count) {
  if (runs.length < kShortRun && runs.stride == 0) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      array[start] += std::accumulate(tile + at + 1, tile + at + length, tile[at]);
    });
  } else if (runs.length < kShortRun) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      for (int64_t i = 0; i < length; ++i) array[start + i] += tile[at + i];
    });
  } else if (runs.stride == 0) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      array[start] += sumOver(length, [=](auto part) { return part.load(tile + at); });
    });
  } else {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      forEachVector(0, length, [=](auto part) {
        part.store(part.load(array + start) + part.load(tile + at), array + start);
      });
    });
  }
}

/// Pairwise, so that the error grows with the logarithm of `parts`.
Floats sumOfParts(const float* partials, int64_t parts, int64_t stride, Partial lanes) {
  if (parts > 16) {
    const int64_t half = parts / 2;
    return sumOfParts(partials, half, stride, lanes) +
           sumOfParts(partials + half * stride, parts - half, stride, lanes);
  }
  Floats sum = zeros();
  for (int64_t part = 0; part < parts; ++part) sum += lanes.load(partials + part * stride);
  return sum;
}

void sumParts(const float* partials, int64_t parts, int64_t stride, float* sums, int64_t count) {
  forEachVector(0, count, [=](auto part) {
    const Partial lanes{part.at, std::min(kLanes, count - part.at)};
    part.store(sumOfParts(partials, parts, stride, lanes), sums);
  });
}

Transfers transfers() { return {load<float>, load<uint8_t>, storeBools, fold, sumParts}; }

}  // namespace
}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::tile {

HWY_EXPORT(transfers);

Transfers transfers() { return HWY_DYNAMIC_DISPATCH(transfers)(); }

}  // namespace regrad::kernels::tile
#endif
