// What attention does to one row of scores between its products: mask, softmax and dropout.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_ATTENTION_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_ATTENTION_ROWS_INL
#undef REGRAD_KERNELS_ATTENTION_ROWS_INL
#else
#define REGRAD_KERNELS_ATTENTION_ROWS_INL
#endif

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::scores {

using namespace vec;

/// Whatever score is added to a mask below this, its weight is 0 beside that of an open key.
constexpr float kHidden = -1e30f;

/// One more than the last key that `mask` leaves open; 0 if none is.
inline int64_t reachOf(const float* mask, int64_t keys) {
  int64_t end = keys;
  while (end >= kLanes && hn::AllTrue(kFloats, Whole{end - kLanes}.load(mask) < splat(kHidden)))
    end -= kLanes;
  while (end > 0 && mask[end - 1] < kHidden) --end;
  return end;
}

/// Turns products into scores, and returns the greatest. The last vector is filled with -infinity.
template <class MaskOf>
HWY_INLINE float score(float* row, int64_t count, float scale, MaskOf maskOf) {
  Floats greatest = splat(-kInfinity);
  forEachVector(0, count, [&](auto part) {
    const Whole whole{part.at};
    const Floats x =
        part.padded(hn::MulAdd(whole.load(row), splat(scale), maskOf(part)), -kInfinity);
    whole.store(x, row);
    greatest = hn::Max(greatest, x);
  });
  return maxOfLanes(greatest);
}

/// Turns whole vectors of scores into weights that lack their divisor, and returns that.
HWY_INLINE float exponentiate(float* row, int64_t count, float greatest) {
  return sumOver(count, [=](auto part) {
    const Floats e = quickExp(part.load(row) - splat(greatest));
    part.store(e, row);
    return e;
  });
}

HWY_INLINE void scaleRow(const float* from, float* to, int64_t count, float factor) {
  forEachVector(0, count, [=](auto part) { part.store(part.load(from) * splat(factor), to); });
}

/// The dropout of one row, for its weights and for their gradient alike.
struct Dropout {
  const float* numbers;  ///< one for each key
  float ratio, factor;

  template <class Part>
  HWY_INLINE Floats operator()(Part part, Floats x) const {
    return hn::IfThenElseZero(part.load(numbers) >= splat(ratio), x * splat(factor));
  }
};

struct NoDropout {
  template <class Part>
  HWY_INLINE Floats operator()(Part /*part*/, Floats x) const {
    return x;
  }
};

HWY_INLINE void dropFrom(float* row, int64_t count, Dropout drop) {
  forEachVector(0, count, [=](auto part) { part.store(drop(part, part.load(row)), row); });
}

/// From the gradient of the weights after dropout, that of the products. The weights before dropout
/// are `inverse` times `e`, which is overwritten by those after it.
template <class Drop>
HWY_INLINE void softmaxBack(float* e, float* gradient, int64_t count, float inverse, float scale,
                            Drop drop) {
  const auto passed = [=](auto part) { return drop(part, part.load(gradient)); };
  const float dot = sumOver(count, [=](auto part) { return part.load(e) * passed(part); });
  // Weights this small would make subnormal products, which are slow and change nothing.
  const Floats least = splat(0x1p-64f);
  forEachVector(0, count, [=](auto part) {
    const Floats weight = hn::IfThenZeroElse(part.load(e) < least, part.load(e)) * splat(inverse);
    part.store(drop(part, weight), e);
    part.store(weight * (passed(part) - splat(dot * inverse)) * splat(scale), gradient);
  });
}

}  // namespace regrad::kernels::HWY_NAMESPACE::scores
HWY_AFTER_NAMESPACE();

#endif
