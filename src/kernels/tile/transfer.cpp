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
constexpr int64_t kShortRun = 8;  // is added to an array faster without vectors

/// Calls visit(offset in the array, offset in the tile, length) for each run.
template <class Visit>
HWY_INLINE HWY_FLATTEN void forEachRun(const Runs& runs, int64_t count, Visit visit) {
  const int64_t* start = runs.starts.data();
  for (int64_t at = 0, length = runs.length; at < count; at += length) {
    visit(*start++, at, std::min(length, count - at));
  }
}

// A run may store past its end, where the next run or the slack is.
template <class T>
HWY_INLINE void loadRun(const T* from, T* to, int64_t length) {
  forEachVector<T>(0, length, [=](auto part) { Whole<T>{part.at}.store(part.load(from), to); });
}

template <class T>
HWY_INLINE void loadRun(const uint8_t* from, T* to, int64_t length) {
  int64_t i = 0;
  if constexpr (!kIsDouble<T>) {
    for (; i + kLanes <= length; i += kLanes)
      Whole{i}.store(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes, from + i))), to);
  }
  for (; i < length; ++i) to[i] = from[i];
}

template <class Stored, class T>
void load(const Stored* array, const Runs& runs, T* tile, int64_t count) {
  const int64_t stride = runs.stride;
  if (stride == 0) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      const auto value = splat<T>(array[start]);
      for (int64_t i = 0; i < length; i += kLanesOf<T>) Whole<T>{at + i}.store(value, tile);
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

template <class T>
void storeBools(const T* tile, uint8_t* array, int64_t count) {
  int64_t i = 0;
  if constexpr (!kIsDouble<T>) {
    for (; i + kLanes <= count; i += kLanes) {
      const auto isZero = hn::RebindMask(kInts, Whole{i}.load(tile) == zeros());
      hn::StoreU(hn::DemoteTo(kBytes, hn::IfThenZeroElse(isZero, hn::Set(kInts, 1))), kBytes,
                 array + i);
    }
  }
  for (; i < count; ++i) array[i] = tile[i] != 0;
}

template <class T>
void fold(const T* tile, const Runs& runs, T* array, int64_t count) {
  if (runs.stride == 0 && runs.length < 4) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      array[start] += std::accumulate(tile + at + 1, tile + at + length, tile[at]);
    });
  } else if (runs.stride == 0 && runs.length <= 16 * kLanesOf<T>) {
    // So few vectors need one chain.
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      const int64_t last = (length - 1) & -kLanesOf<T>;
      Vec<T> sum = Partial<T>{at + last, length - last}.load(tile);
      for (int64_t i = 0; i < last; i += kLanesOf<T>) sum += Whole<T>{at + i}.load(tile);
      array[start] += sumOfLanes(sum);
    });
  } else if (runs.length < kShortRun) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      for (int64_t i = 0; i < length; ++i) array[start + i] += tile[at + i];
    });
  } else if (runs.stride == 0) {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      array[start] += sumOver<T>(length, [=](auto part) { return part.load(tile + at); });
    });
  } else {
    forEachRun(runs, count, [=](int64_t start, int64_t at, int64_t length) {
      forEachVector<T>(0, length, [=](auto part) {
        part.store(part.load(array + start) + part.load(tile + at), array + start);
      });
    });
  }
}

/// Pairwise, so that the error grows with the logarithm of `parts`.
template <class T>
Vec<T> sumOfParts(const T* partials, int64_t parts, int64_t stride, Partial<T> lanes) {
  if (parts > 16) {
    const int64_t half = parts / 2;
    return sumOfParts(partials, half, stride, lanes) +
           sumOfParts(partials + half * stride, parts - half, stride, lanes);
  }
  Vec<T> sum = zeros<T>();
  for (int64_t part = 0; part < parts; ++part) sum += lanes.load(partials + part * stride);
  return sum;
}

template <class T>
void sumParts(const T* partials, int64_t parts, int64_t stride, T* sums, int64_t count) {
  forEachVector<T>(0, count, [=](auto part) {
    const Partial<T> lanes{part.at, std::min(kLanesOf<T>, count - part.at)};
    part.store(sumOfParts(partials, parts, stride, lanes), sums);
  });
}

template <class T>
Transfers<T> transfers() {
  return {load<T, T>, load<uint8_t, T>, storeBools<T>, fold<T>, sumParts<T>};
}
REGRAD_INSTANTIATE(transfers);

}  // namespace
}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::tile {

REGRAD_EXPORT(transfers);

template <class T>
Transfers<T> transfers() {
  return REGRAD_DISPATCH(T, transfers)();
}

template Transfers<float> transfers();
template Transfers<double> transfers();

}  // namespace regrad::kernels::tile
#endif
