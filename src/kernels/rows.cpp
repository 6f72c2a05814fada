#include "kernels/rows.hpp"

#include <cmath>

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

/// A kernel that calls work(call, row, offset of the row) for each row.
template <class Work>
Kernel forEachRow(Rows rows, Work work) {
  if (rows.length == 0) rows.count = 0;
  return {[=](const Call& call) {
    forRanges(call.pool, rows.count, rows.length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) work(call, row, row * rows.length);
    });
  }};
}

/// Sets y to exp(x - max x), and returns its sum.
template <class T>
T exponentiate(const T* x, T* y, int64_t length) {
  const Vec<T> greatest = splat<T>(maxOf(x, length));
  return sumOver<T>(length, [=](auto part) {
    const Vec<T> e = expOfNegative(part.padded(part.load(x) - greatest, 0));
    part.store(e, y);
    return e;
  });
}

/// Multiplies values from 0 to 1 by `factor`, giving 0 in place of a subnormal product.
template <class T>
void scaleProbabilities(T* y, int64_t length, T factor) {
  const Vec<T> least = splat<T>(kLeastNormal<T> / std::min(std::abs(factor), T{1}));
  forEachVector<T>(0, length, [=](auto part) {
    const Vec<T> e = part.load(y);
    part.store(hn::IfThenZeroElse(e < least, e) * splat<T>(factor), y);
  });
}

/// log(sum(exp(x))) is their sum. Added up, they would lose the digits of the smaller.
template <class T>
struct LogSumExp {
  T greatest;
  T rest;
};

template <class T>
LogSumExp<T> logSumExp(const T* x, int64_t length) {
  const T greatest = maxOf(x, length);
  const T sum = sumOver<T>(length, [=](auto part) {
    return quickExp(part.padded(part.load(x) - splat<T>(greatest), 0));
  });
  if (!(sum < T(1.01))) return {greatest, std::log(sum)};
  // The greatest term is 1, and has rounded the others away.
  const T others = sumOver<T>(length, [=](auto part) {
    const Vec<T> shifted = part.padded(part.load(x) - splat<T>(greatest), 0);
    return hn::IfThenElseZero(shifted < splat<T>(0), expOfNegative(shifted));
  });
  return {greatest, std::log1p(others)};
}

/// The normalized row is (x - mean) * scale.
template <class T>
struct Normalizer {
  T mean;
  T scale;

  HWY_INLINE Vec<T> operator()(Vec<T> x) const { return (x - splat<T>(mean)) * splat<T>(scale); }
};

template <class T, class Term>
HWY_INLINE T meanOver(int64_t length, Term term) {
  return sumOver<T>(length, term) / static_cast<T>(length);
}

template <class T>
T meanOf(const T* x, int64_t length) {
  return meanOver<T>(length, [=](auto part) { return part.load(x); });
}

template <class T>
Normalizer<T> normalizerOf(const T* x, int64_t length, T epsilon, bool centre) {
  const T mean = centre ? meanOf(x, length) : 0;
  const T variance = meanOver<T>(length, [=](auto part) {
    const Vec<T> deviation = part.load(x) - splat<T>(mean);
    return deviation * deviation;
  });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

template <class T>
Kernel softmax(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    T* y = call.out<T>(0) + at;
    scaleProbabilities(y, rows.length, 1 / exponentiate(call.in<T>(0) + at, y, rows.length));
  });
}

template <class T>
Kernel softmaxGrad(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const T* dy = call.in<T>(0) + at;
    const T* y = call.in<T>(1) + at;
    T* dx = call.out<T>(0) + at;
    const T dot = sumOver<T>(rows.length, [=](auto part) { return part.load(dy) * part.load(y); });
    forEachVector<T>(0, rows.length, [=](auto part) {
      part.store(part.load(y) * (part.load(dy) - splat<T>(dot)), dx);
    });
  });
}

template <class T>
Kernel logSoftmax(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const T* x = call.in<T>(0) + at;
    T* y = call.out<T>(0) + at;
    const LogSumExp<T> total = logSumExp(x, rows.length);
    forEachVector<T>(0, rows.length, [=](auto part) {
      part.store(part.load(x) - splat<T>(total.greatest) - splat<T>(total.rest), y);
    });
  });
}

template <class T>
Kernel crossEntropy(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t row, int64_t at) {
    const T* x = call.in<T>(0) + at;
    const LogSumExp<T> total = logSumExp(x, rows.length);
    call.out<T>(0)[row] = total.rest - (x[call.in<int64_t>(1)[row]] - total.greatest);
  });
}

template <class T>
Kernel crossEntropyGrad(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t row, int64_t at) {
    const T dloss = call.in<T>(0)[row];
    const int64_t label = call.in<int64_t>(2)[row];
    T* dx = call.out<T>(0) + at;
    const T sum = exponentiate(call.in<T>(1) + at, dx, rows.length);
    const T probability = dx[label] / sum;
    scaleProbabilities(dx, rows.length, dloss / sum);
    dx[label] = dloss * (probability - 1);
  });
}

template <class T>
Kernel normalize(Rows rows, double epsilon, bool centre) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const T* x = call.in<T>(0) + at;
    T* y = call.out<T>(0) + at;
    const Normalizer<T> normalized =
        normalizerOf<T>(x, rows.length, static_cast<T>(epsilon), centre);
    forEachVector<T>(0, rows.length, [=](auto part) { part.store(normalized(part.load(x)), y); });
  });
}

/// dx = scale (dy - mean(dy) - y mean(dy y)), without mean(dy) where the row is not centred.
template <class T>
Kernel normalizeGrad(Rows rows, double epsilon, bool centre) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const T* dy = call.in<T>(0) + at;
    const T* x = call.in<T>(1) + at;
    T* dx = call.out<T>(0) + at;
    const Normalizer<T> normalized =
        normalizerOf<T>(x, rows.length, static_cast<T>(epsilon), centre);
    const T shift = centre ? meanOf(dy, rows.length) : 0;
    const T slope = meanOver<T>(
        rows.length, [=](auto part) { return part.load(dy) * normalized(part.load(x)); });
    forEachVector<T>(0, rows.length, [=](auto part) {
      const Vec<T> fitted = hn::MulAdd(normalized(part.load(x)), splat<T>(slope), splat<T>(shift));
      part.store((part.load(dy) - fitted) * splat<T>(normalized.scale), dx);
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
