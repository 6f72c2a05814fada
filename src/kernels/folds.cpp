#include "kernels/folds.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/folds.cpp"
#include <hwy/foreach_target.h>

#include "kernels/row_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// The greatest of sign x, times sign; NaN if there is one.
template <class T>
HWY_INLINE Vec<T> extremeOf(LongRow<T> row, const T* x, T sign) {
  Vec<T> nans = zeros<T>();
  const auto term = [&](auto part) {
    const Vec<T> v = part.load(x);
    nans = hn::Or(nans, hn::VecFromMask(kTag<T>, hn::IsNaN(v)));
    return v * splat<T>(sign);
  };
  const Vec<T> greatest =
      reduce<T>(0, row.length, -kInfinity, term, [](auto a, auto b) { return hn::Max(a, b); });
  return splat<T>(hn::AllFalse(kTag<T>, hn::IsNaN(nans)) ? sign * maxOfLanes(greatest) : NAN);
}

template <class T>
HWY_INLINE Vec<T> extremeOf(ShortRows<T> rows, const T* x, T sign) {
  Vec<T> best = splat<T>(-kInfinity);
  rows.each([&](auto part) {
    const Vec<T> v = part.load(x) * splat<T>(sign);
    best = hn::IfThenElse(hn::Or(v > best, hn::IsNaN(v)), v, best);
  });
  return best * splat<T>(sign);
}

template <class T>
Kernel rowExtremes(Rows rows, bool least) {
  const auto work = [least](const Call& call, auto row, const T* x, const T*, T*) {
    row.store(extremeOf(row, x, static_cast<T>(least ? -1 : 1)), call.out<T>(0));
  };
  return forEachRow<T>(rows, {.result = false}, work);
}

template <class T>
HWY_FLATTEN int64_t firstExtreme(const T* x, int64_t count, bool least) {
  const T best = hn::GetLane(extremeOf<T>(LongRow<T>{count, 0}, x, least ? -1 : 1));
  return std::find_if(x, x + count, [=](T value) { return value == best || std::isnan(value); }) -
         x;
}

REGRAD_INSTANTIATE(rowExtremes);
REGRAD_INSTANTIATE(firstExtreme);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(rowExtremes);
REGRAD_EXPORT(firstExtreme);

namespace {

constexpr int64_t kStrip = 256;    // columns whose running results stay in L1
constexpr int64_t kLongLine = 16;  // is worth vectors

/// A 16-bit float whose infinity has these bits. It is compared without being converted.
template <uint16_t kInfinite>
struct Half {
  uint16_t bits;
};

template <class T>
T orderOf(T x) {
  return x;
}

template <uint16_t kInfinite>
float orderOf(Half<kInfinite> x) {
  const int size = x.bits & 0x7FFF;
  return size > kInfinite ? NAN : static_cast<float>(x.bits == size ? size : -size);
}

template <class T>
bool beats(T challenger, T best, bool least) {
  const auto a = orderOf(challenger), b = orderOf(best);
  return !std::isnan(b) && !(least ? a >= b : a <= b);
}

/// Calls work(x's first element, the result's position, width) for each strip of columns.
template <class T, class Work>
Kernel byStrips(const Lines& lines, Work work) {
  const int64_t strips = ceilDiv(lines.inner, kStrip);
  return {[=](const Call& call) {
    forRanges(call.pool, lines.outer * strips, lines.count * std::min(lines.inner, kStrip),
              [&](int64_t begin, int64_t end) {
                for (int64_t strip = begin; strip < end; ++strip) {
                  const int64_t outer = strip / strips;
                  const int64_t column = strip % strips * kStrip;
                  work(call, call.in<T>(0) + outer * lines.count * lines.inner + column,
                       outer * lines.inner + column, std::min(kStrip, lines.inner - column));
                }
              });
  }};
}

template <class T, class Combine>
Kernel foldWith(const Lines& lines, Combine combine) {
  return byStrips<T>(lines, [=](const Call& call, const T* x, int64_t at, int64_t width) {
    T* results = call.out<T>(0) + at;
    if (lines.inner == 1) {
      *results = std::accumulate(x + 1, x + lines.count, *x, combine);
      return;
    }
    std::copy_n(x, width, results);
    for (int64_t i = 1; i < lines.count; ++i) {
      for (int64_t j = 0; j < width; ++j) results[j] = combine(results[j], x[i * lines.inner + j]);
    }
  });
}

template <class T>
Kernel extremes(const Lines& lines, bool least) {
  return foldWith<T>(lines, [least](T a, T b) { return beats(b, a, least) ? b : a; });
}

template <class T>
Kernel positions(const Lines& lines, bool least, bool last) {
  return byStrips<T>(lines, [=](const Call& call, const T* x, int64_t at, int64_t width) {
    int64_t* found = call.out<int64_t>(0) + at;
    std::array<T, kStrip> best;
    std::copy_n(x, width, best.data());
    std::fill_n(found, width, 0);
    for (int64_t i = 1; i < lines.count; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        const T value = x[i * lines.inner + j];
        if (last ? beats(best[j], value, least) : !beats(value, best[j], least)) continue;
        best[j] = value;
        found[j] = i;
      }
    }
  });
}

template <class T, class Total>
Kernel runningSums(const Lines& lines, bool exclusive, bool reversed) {
  return byStrips<T>(lines, [=](const Call& call, const T* x, int64_t, int64_t width) {
    T* y = call.out<T>(0) + (x - call.in<T>(0));
    const auto walk = [&](Total* totals, auto columns) {
      for (int64_t i = 0; i < lines.count; ++i) {
        const int64_t row = (reversed ? lines.count - 1 - i : i) * lines.inner;
        for (int64_t j = 0; j < columns; ++j) {
          const Total before = std::exchange(totals[j], totals[j] + x[row + j]);
          y[row + j] = static_cast<T>(exclusive ? before : totals[j]);
        }
      }
    };
    if (Total alone = 0; width == 1) return walk(&alone, std::integral_constant<int64_t, 1>());
    std::array<Total, kStrip> totals;
    std::fill_n(totals.data(), width, 0);
    walk(totals.data(), width);
  });
}

/// Calls `make` with a value of the type that the extremes of `dtype` are compared in.
template <class Make>
Kernel forType(DType dtype, Make make) {
  switch (dtype) {
    case DType::int8: return make(int8_t{});
    case DType::uint8: return make(uint8_t{});
    case DType::int32: return make(int32_t{});
    case DType::int64: return make(int64_t{});
    case DType::float16: return make(Half<0x7C00>{});
    case DType::bfloat16: return make(Half<0x7F80>{});
    default: return withReal(dtype, make);
  }
}

bool areFloatRows(const Lines& lines) {
  return lines.dtype == computedAs(lines.dtype) && lines.inner == 1;
}

}  // namespace

Kernel fold(const Lines& lines, Scalar function) {
  const bool least = function == Scalar::min;
  if (areFloatRows(lines))
    return REGRAD_FOR(lines.dtype, rowExtremes)({lines.outer, lines.count, lines.dtype}, least);
  if (function != Scalar::add)
    return forType(lines.dtype, [&]<class T>(T) { return extremes<T>(lines, least); });
  const bool wide = lines.dtype == DType::int64;
  return wide ? foldWith<uint64_t>(lines, std::plus()) : foldWith<uint32_t>(lines, std::plus());
}

Kernel argExtreme(const Lines& lines, bool least, bool last) {
  if (areFloatRows(lines) && lines.count >= kLongLine && !last) {
    return withReal(lines.dtype, [&]<class T>(T) {
      return byStrips<T>(lines, [=](const Call& call, const T* x, int64_t at, int64_t) {
        call.out<int64_t>(0)[at] = REGRAD_DISPATCH(T, firstExtreme)(x, lines.count, least);
      });
    });
  }
  return forType(lines.dtype, [&]<class T>(T) { return positions<T>(lines, least, last); });
}

Kernel cumSum(const Lines& lines, bool exclusive, bool reversed) {
  if (lines.dtype == DType::float32) return runningSums<float, double>(lines, exclusive, reversed);
  if (lines.dtype == DType::float64) return runningSums<double, double>(lines, exclusive, reversed);
  return lines.dtype == DType::int64 ? runningSums<uint64_t, uint64_t>(lines, exclusive, reversed)
                                     : runningSums<uint32_t, uint32_t>(lines, exclusive, reversed);
}

}  // namespace regrad::kernels
#endif
