#include "kernels/rows.hpp"

#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/row_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// Sets y to exp(x - max x), and returns its sum.
template <class T>
HWY_INLINE Vec<T> exponentiate(auto row, const T* x, T* y) {
  const Vec<T> greatest = row.max(x);
  return row.sum([=](auto part) {
    const Vec<T> e = expOfNegative(part.padded(part.load(x) - greatest, 0));
    part.store(e, y);
    return e;
  });
}

/// Multiplies values from 0 to 1 by `factor`, giving 0 in place of a subnormal product.
template <class T>
HWY_INLINE void scaleProbabilities(auto row, T* y, Vec<T> factor) {
  const Vec<T> least = splat<T>(kLeastNormal<T>) / atMost(hn::Abs(factor), 1);
  row.each([=](auto part) {
    const Vec<T> e = part.load(y);
    part.store(hn::IfThenZeroElse(e < least, e) * factor, y);
  });
}

/// log(sum(exp(x - greatest))). With `greatest` added, it would lose the digits of the smaller.
template <class T>
HWY_INLINE Vec<T> logSumExp(auto row, const T* x, Vec<T> greatest) {
  const Vec<T> sum =
      row.sum([=](auto part) { return quickExp(part.padded(part.load(x) - greatest, 0)); });
  // There the greatest term, which is 1, has rounded the others away.
  const auto isNearOne = sum < splat<T>(1.01);
  if (hn::AllFalse(kTag<T>, isNearOne)) return vec::log(sum);
  const Vec<T> others = row.sum([=](auto part) {
    const Vec<T> shifted = part.padded(part.load(x) - greatest, 0);
    return hn::IfThenElseZero(shifted < zeros<T>(), expOfNegative(shifted));
  });
  return hn::IfThenElse(isNearOne, vec::log1p(others), vec::log(sum));
}

template <class T>
HWY_INLINE Vec<T> meanOver(auto row, auto term) {
  return row.sum(term) / splat<T>(static_cast<T>(row.length));
}

template <class T>
HWY_INLINE Vec<T> meanOf(auto row, const T* x) {
  return meanOver<T>(row, [=](auto part) { return part.load(x); });
}

/// What normalizes the row x - mean.
template <class T>
HWY_INLINE Vec<T> scaleOf(auto row, const T* x, Vec<T> mean, double epsilon) {
  const Vec<T> variance = meanOver<T>(row, [=](auto part) {
    const Vec<T> deviation = part.load(x) - mean;
    return deviation * deviation;
  });
  return splat<T>(1) / hn::Sqrt(variance + splat<T>(static_cast<T>(epsilon)));
}

template <class T>
Kernel softmax(Rows rows) {
  return forEachRow<T>(rows, {}, [](const Call&, auto row, const T* x, const T*, T* y) {
    scaleProbabilities(row, y, splat<T>(1) / exponentiate(row, x, y));
  });
}

template <class T>
Kernel softmaxGrad(Rows rows) {
  return forEachRow<T>(rows, {0, 1}, [](const Call&, auto row, const T* dy, const T* y, T* dx) {
    const Vec<T> dot = row.sum([=](auto part) { return part.load(dy) * part.load(y); });
    row.each([=](auto part) { part.store(part.load(y) * (part.load(dy) - dot), dx); });
  });
}

template <class T>
Kernel logSoftmax(Rows rows) {
  return forEachRow<T>(rows, {}, [](const Call&, auto row, const T* x, const T*, T* y) {
    const Vec<T> greatest = row.max(x), rest = logSumExp(row, x, greatest);
    row.each([=](auto part) { part.store(part.load(x) - greatest - rest, y); });
  });
}

template <class T>
Kernel crossEntropy(Rows rows) {
  const auto work = [](const Call& call, auto row, const T* x, const T*, T*) {
    const Vec<T> greatest = row.max(x), chosen = row.pick(x, call.in<int64_t>(1));
    row.store(logSumExp(row, x, greatest) - (chosen - greatest), call.out<T>(0));
  };
  return forEachRow<T>(rows, {.result = false}, work);
}

template <class T>
Kernel crossEntropyGrad(Rows rows) {
  return forEachRow<T>(rows, {1}, [](const Call& call, auto row, const T* x, const T*, T* dx) {
    const int64_t* labels = call.in<int64_t>(2);
    const Vec<T> dloss = row.load(call.in<T>(0)), sum = exponentiate(row, x, dx);
    Vec<T> others = sum - row.pick(dx, labels);
    // Where the label has nearly all of the sum, that difference has few digits.
    if (const auto isSmall = others < sum * splat<T>(0.125); !hn::AllFalse(kTag<T>, isSmall)) {
      row.put(zeros<T>(), dx, labels);
      others = hn::IfThenElse(isSmall, row.sum([=](auto part) { return part.load(dx); }), others);
    }
    scaleProbabilities(row, dx, dloss / sum);
    row.put(hn::Neg(dloss) * (others / sum), dx, labels);
  });
}

template <class T>
Kernel normalize(Rows rows, double epsilon, bool centre) {
  return forEachRow<T>(rows, {}, [=](const Call&, auto row, const T* x, const T*, T* y) {
    const Vec<T> mean = centre ? meanOf(row, x) : zeros<T>();
    const Vec<T> scale = scaleOf(row, x, mean, epsilon);
    row.each([=](auto part) { part.store((part.load(x) - mean) * scale, y); });
  });
}

/// dx = scale (dy - mean(dy) - y mean(dy y)), without mean(dy) where the row is not centred.
template <class T>
Kernel normalizeGrad(Rows rows, double epsilon, bool centre) {
  return forEachRow<T>(rows, {0, 1}, [=](const Call&, auto row, const T* dy, const T* x, T* dx) {
    const Vec<T> mean = centre ? meanOf(row, x) : zeros<T>();
    const Vec<T> scale = scaleOf(row, x, mean, epsilon);
    const auto y = [=](auto part) { return (part.load(x) - mean) * scale; };
    const Vec<T> shift = centre ? meanOf(row, dy) : zeros<T>();
    const Vec<T> slope = meanOver<T>(row, [=](auto part) { return part.load(dy) * y(part); });
    row.each([=](auto part) {
      part.store((part.load(dy) - hn::MulAdd(y(part), slope, shift)) * scale, dx);
    });
  });
}

REGRAD_INSTANTIATE(softmax);
REGRAD_INSTANTIATE(softmaxGrad);
REGRAD_INSTANTIATE(logSoftmax);
REGRAD_INSTANTIATE(crossEntropy);
REGRAD_INSTANTIATE(crossEntropyGrad);
REGRAD_INSTANTIATE(normalize);
REGRAD_INSTANTIATE(normalizeGrad);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(softmax);
REGRAD_EXPORT(softmaxGrad);
REGRAD_EXPORT(logSoftmax);
REGRAD_EXPORT(crossEntropy);
REGRAD_EXPORT(crossEntropyGrad);
REGRAD_EXPORT(normalize);
REGRAD_EXPORT(normalizeGrad);

Kernel softmax(Rows rows) { return REGRAD_FOR(rows.dtype, softmax)(rows); }
Kernel softmaxGrad(Rows rows) { return REGRAD_FOR(rows.dtype, softmaxGrad)(rows); }
Kernel logSoftmax(Rows rows) { return REGRAD_FOR(rows.dtype, logSoftmax)(rows); }
Kernel crossEntropy(Rows rows) { return REGRAD_FOR(rows.dtype, crossEntropy)(rows); }
Kernel crossEntropyGrad(Rows rows) { return REGRAD_FOR(rows.dtype, crossEntropyGrad)(rows); }
Kernel normalize(Rows rows, double epsilon, bool centre) {
  return REGRAD_FOR(rows.dtype, normalize)(rows, epsilon, centre);
}
Kernel normalizeGrad(Rows rows, double epsilon, bool centre) {
  return REGRAD_FOR(rows.dtype, normalizeGrad)(rows, epsilon, centre);
}

}  // namespace regrad::kernels
#endif
