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
template <class T>
int64_t reachOf(const T* mask, int64_t keys) {
  int64_t end = keys;
  while (end >= kLanesOf<T> &&
         hn::AllTrue(kTag<T>, Whole<T>{end - kLanesOf<T>}.load(mask) < splat<T>(kHidden)))
    end -= kLanesOf<T>;
  while (end > 0 && mask[end - 1] < kHidden) --end;
  return end;
}

/// Turns products into scores, and returns the greatest. The last vector is filled with -infinity.
template <class T, class Masking>
HWY_INLINE T score(T* row, int64_t count, T scale, Masking maskOf) {
  Vec<T> greatest = splat<T>(-kInfinity);
  forEachVector<T>(0, count, [&](auto part) {
    const Whole<T> whole{part.at};
    const Vec<T> x =
        part.padded(hn::MulAdd(whole.load(row), splat<T>(scale), maskOf(part)), -kInfinity);
    whole.store(x, row);
    greatest = hn::Max(greatest, x);
  });
  return maxOfLanes(greatest);
}

/// Turns whole vectors of scores into weights that lack their divisor, and returns that.
template <class T>
HWY_INLINE T exponentiate(T* row, int64_t count, T greatest) {
  return sumOver<T>(count, [=](auto part) {
    const Vec<T> e = quickExp(part.load(row) - splat<T>(greatest));
    part.store(e, row);
    return e;
  });
}

template <class T>
HWY_INLINE void scaleRow(const T* from, T* to, int64_t count, T factor) {
  forEachVector<T>(0, count,
                   [=](auto part) { part.store(part.load(from) * splat<T>(factor), to); });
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
  template <class Part, class V>
  HWY_INLINE V operator()(Part /*part*/, V x) const {
    return x;
  }
};

HWY_INLINE void dropFrom(float* row, int64_t count, Dropout drop) {
  forEachVector(0, count, [=](auto part) { part.store(drop(part, part.load(row)), row); });
}

/// From the gradient of the weights after dropout, that of the products. The weights before dropout
/// are `inverse` times `e`, which is overwritten by those after it.
template <class T, class Drop>
HWY_INLINE void softmaxBack(T* e, T* gradient, int64_t count, T inverse, T scale, Drop drop) {
  const auto passed = [=](auto part) { return drop(part, part.load(gradient)); };
  const T dot = sumOver<T>(count, [=](auto part) { return part.load(e) * passed(part); });
  // Weights this small would make subnormal products, which are slow and change nothing.
  const Vec<T> least = splat<T>(kIsDouble<T> ? 0x1p-512 : 0x1p-64);
  forEachVector<T>(0, count, [=](auto part) {
    const Vec<T> weight =
        hn::IfThenZeroElse(part.load(e) < least, part.load(e)) * splat<T>(inverse);
    part.store(drop(part, weight), e);
    part.store(weight * (passed(part) - splat<T>(dot * inverse)) * splat<T>(scale), gradient);
  });
}

}  // namespace regrad::kernels::HWY_NAMESPACE::scores
HWY_AFTER_NAMESPACE();

#endif
