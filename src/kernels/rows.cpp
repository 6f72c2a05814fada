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
float exponentiate(const float* x, float* y, int64_t length) {
  const Floats greatest = splat(maxOf(x, length));
  return sumOver(length, [=](auto part) {
    const Floats e = expOfNegative(part.padded(part.load(x) - greatest, 0));
    part.store(e, y);
    return e;
  });
}

/// Multiplies values from 0 to 1 by `factor`, giving 0 in place of a subnormal product.
void scaleProbabilities(float* y, int64_t length, float factor) {
  const Floats least = splat(kLeastNormal / std::min(std::abs(factor), 1.0f));
  forEachVector(0, length, [=](auto part) {
    const Floats e = part.load(y);
    part.store(hn::IfThenZeroElse(e < least, e) * splat(factor), y);
  });
}

/// log(sum(exp(x))) is their sum. Added up, they would lose the digits of the smaller.
struct LogSumExp {
  float greatest;
  float rest;
};

LogSumExp logSumExp(const float* x, int64_t length) {
  const float greatest = maxOf(x, length);
  const float sum = sumOver(
      length, [=](auto part) { return quickExp(part.padded(part.load(x) - splat(greatest), 0)); });
  if (!(sum < 1.01f)) return {greatest, std::log(sum)};
  // The greatest term is 1, and has rounded the others away.
  const float others = sumOver(length, [=](auto part) {
    const Floats shifted = part.padded(part.load(x) - splat(greatest), 0);
    return hn::IfThenElseZero(shifted < splat(0), expOfNegative(shifted));
  });
  return {greatest, std::log1p(others)};
}

/// The normalized row is (x - mean) * scale.
struct Normalizer {
  float mean;
  float scale;

  HWY_INLINE Floats operator()(Floats x) const { return (x - splat(mean)) * splat(scale); }
};

template <class Term>
HWY_INLINE float meanOver(int64_t length, Term term) {
  return sumOver(length, term) / static_cast<float>(length);
}

float meanOf(const float* x, int64_t length) {
  return meanOver(length, [=](auto part) { return part.load(x); });
}

Normalizer normalizerOf(const float* x, int64_t length, float epsilon, bool centre) {
  const float mean = centre ? meanOf(x, length) : 0;
  const float variance = meanOver(length, [=](auto part) {
    const Floats deviation = part.load(x) - splat(mean);
    return deviation * deviation;
  });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

Kernel softmax(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    float* y = call.out(0) + at;
    scaleProbabilities(y, rows.length, 1 / exponentiate(call.in(0) + at, y, rows.length));
  });
}

Kernel softmaxGrad(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const float* dy = call.in(0) + at;
    const float* y = call.in(1) + at;
    float* dx = call.out(0) + at;
    const float dot = sumOver(rows.length, [=](auto part) { return part.load(dy) * part.load(y); });
    forEachVector(0, rows.length,
                  [=](auto part) { part.store(part.load(y) * (part.load(dy) - splat(dot)), dx); });
  });
}

Kernel logSoftmax(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const float* x = call.in(0) + at;
    float* y = call.out(0) + at;
    const LogSumExp total = logSumExp(x, rows.length);
    forEachVector(0, rows.length, [=](auto part) {
      part.store(part.load(x) - splat(total.greatest) - splat(total.rest), y);
    });
  });
}

Kernel crossEntropy(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t row, int64_t at) {
    const float* x = call.in(0) + at;
    const LogSumExp total = logSumExp(x, rows.length);
    call.out(0)[row] = total.rest - (x[call.in<int64_t>(1)[row]] - total.greatest);
  });
}

Kernel crossEntropyGrad(Rows rows) {
  return forEachRow(rows, [=](const Call& call, int64_t row, int64_t at) {
    const float dloss = call.in(0)[row];
    const int64_t label = call.in<int64_t>(2)[row];
    float* dx = call.out(0) + at;
    const float sum = exponentiate(call.in(1) + at, dx, rows.length);
    const float probability = dx[label] / sum;
    scaleProbabilities(dx, rows.length, dloss / sum);
    dx[label] = dloss * (probability - 1);
  });
}

Kernel normalize(Rows rows, float epsilon, bool centre) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const float* x = call.in(0) + at;
    float* y = call.out(0) + at;
    const Normalizer normalized = normalizerOf(x, rows.length, epsilon, centre);
    forEachVector(0, rows.length, [=](auto part) { part.store(normalized(part.load(x)), y); });
  });
}

/// dx = scale (dy - mean(dy) - y mean(dy y)), without mean(dy) where the row is not centred.
Kernel normalizeGrad(Rows rows, float epsilon, bool centre) {
  return forEachRow(rows, [=](const Call& call, int64_t, int64_t at) {
    const float* dy = call.in(0) + at;
    const float* x = call.in(1) + at;
    float* dx = call.out(0) + at;
    const Normalizer normalized = normalizerOf(x, rows.length, epsilon, centre);
    const float shift = centre ? meanOf(dy, rows.length) : 0;
    const float slope =
        meanOver(rows.length, [=](auto part) { return part.load(dy) * normalized(part.load(x)); });
    forEachVector(0, rows.length, [=](auto part) {
      const Floats fitted = hn::MulAdd(normalized(part.load(x)), splat(slope), splat(shift));
      part.store((part.load(dy) - fitted) * splat(normalized.scale), dx);
    });
  });
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(softmax);
HWY_EXPORT(softmaxGrad);
HWY_EXPORT(logSoftmax);
HWY_EXPORT(crossEntropy);
HWY_EXPORT(crossEntropyGrad);
HWY_EXPORT(normalize);
HWY_EXPORT(normalizeGrad);

Kernel softmax(Rows rows) { return HWY_DYNAMIC_DISPATCH(softmax)(rows); }
Kernel softmaxGrad(Rows rows) { return HWY_DYNAMIC_DISPATCH(softmaxGrad)(rows); }
Kernel logSoftmax(Rows rows) { return HWY_DYNAMIC_DISPATCH(logSoftmax)(rows); }
Kernel crossEntropy(Rows rows) { return HWY_DYNAMIC_DISPATCH(crossEntropy)(rows); }
Kernel crossEntropyGrad(Rows rows) { return HWY_DYNAMIC_DISPATCH(crossEntropyGrad)(rows); }
Kernel normalize(Rows rows, float epsilon, bool centre) {
  return HWY_DYNAMIC_DISPATCH(normalize)(rows, epsilon, centre);
}
Kernel normalizeGrad(Rows rows, float epsilon, bool centre) {
  return HWY_DYNAMIC_DISPATCH(normalizeGrad)(rows, epsilon, centre);
}

}  // namespace regrad::kernels
#endif
