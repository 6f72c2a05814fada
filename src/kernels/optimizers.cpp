#include "kernels/optimizers.hpp"

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizers.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

// An update streams five to seven arrays, so a task needs fewer weights than one of a plain loop.
constexpr int64_t kCostOfWeight = 2;

/// A copy, which the compiler knows that no store can change.
template <size_t Count, class T>
std::array<T, Count> firstOf(const T* list) {
  std::array<T, Count> copy;
  std::copy_n(list, Count, copy.begin());
  return copy;
}

void adamRange(const Call& call, int64_t begin, int64_t end) {
  const std::array in{call.in(0), call.in(1), call.in(2), call.in(3)};
  const std::array out{call.out(0), call.out(1), call.out(2)};
  const auto c = firstOf<7>(call.in(4));
  forEachVector(begin, end, [&](auto part) {
    const Floats g = part.load(in[3]);
    const Floats m = hn::MulAdd(splat(c[0]), part.load(in[1]), splat(c[1]) * g);
    const Floats v = hn::MulAdd(splat(c[2]), part.load(in[2]), splat(c[3]) * g * g);
    const Floats step = splat(c[5]) * m / (hn::Sqrt(v) + splat(c[6]));
    part.store(hn::MulSub(splat(c[4]), part.load(in[0]), step), out[0]);
    part.store(m, out[1]);
    part.store(v, out[2]);
  });
}

void momentumRange(const Call& call, int64_t begin, int64_t end) {
  const std::array in{call.in(0), call.in(1), call.in(2)};
  const std::array out{call.out(0), call.out(1)};
  const auto c = firstOf<5>(call.in(3));
  forEachVector(begin, end, [&](auto part) {
    const Floats w = part.load(in[0]);
    const Floats d = hn::MulAdd(splat(c[0]), w, part.load(in[2]));
    const Floats m = hn::MulAdd(splat(c[1]), part.load(in[1]), splat(c[2]) * d);
    part.store(w - hn::MulAdd(splat(c[3]), m, splat(c[4]) * d), out[0]);
    part.store(m, out[1]);
  });
}

template <auto UpdateRange>
Kernel update(int64_t count) {
  return {[count](const Call& call) {
    forRanges(call.pool, count, kCostOfWeight,
              [&](int64_t begin, int64_t end) { UpdateRange(call, begin, end); });
  }};
}

Kernel adamUpdate(int64_t count) { return update<adamRange>(count); }
Kernel momentumUpdate(int64_t count) { return update<momentumRange>(count); }

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(adamUpdate);
HWY_EXPORT(momentumUpdate);

Kernel adamUpdate(int64_t count) { return HWY_DYNAMIC_DISPATCH(adamUpdate)(count); }
Kernel momentumUpdate(int64_t count) { return HWY_DYNAMIC_DISPATCH(momentumUpdate)(count); }

}  // namespace regrad::kernels
#endif
