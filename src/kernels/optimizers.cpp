#include "kernels/optimizers.hpp"

#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizers.cpp"
#include <hwy/foreach_target.h>

#include "kernels/compact-inl.hpp"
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

/// A slot of the weight's type. A compact::Block has the same two methods.
template <class T>
struct PlainSlot {
  const T* from;
  T* to;

  HWY_INLINE Vec<T> load(auto part) const { return part.load(from); }
  HWY_INLINE void store(Vec<T> x, auto part) const { part.store(x, to); }
};

template <class T>
HWY_INLINE void adam(auto part, const std::array<T, 7>& c, const T* gradient, PlainSlot<T> weight,
                     const auto& first, const auto& second) {
  const Vec<T> g = part.load(gradient);
  const Vec<T> m = hn::MulAdd(splat<T>(c[0]), first.load(part), splat<T>(c[1]) * g);
  const Vec<T> v = hn::MulAdd(splat<T>(c[2]), second.load(part), splat<T>(c[3]) * g * g);
  const Vec<T> step = splat<T>(c[5]) * m / (hn::Sqrt(v) + splat<T>(c[6]));
  weight.store(hn::MulSub(splat<T>(c[4]), weight.load(part), step), part);
  first.store(m, part);
  second.store(v, part);
}

template <class T>
HWY_INLINE void momentum(auto part, const std::array<T, 5>& c, const T* gradient,
                         PlainSlot<T> weight, const auto& slot) {
  const Vec<T> w = weight.load(part);
  const Vec<T> d = hn::MulAdd(splat<T>(c[0]), w, part.load(gradient));
  const Vec<T> m = hn::MulAdd(splat<T>(c[1]), slot.load(part), splat<T>(c[2]) * d);
  weight.store(w - hn::MulAdd(splat<T>(c[3]), m, splat<T>(c[4]) * d), part);
  slot.store(m, part);
}

template <class T>
PlainSlot<T> plainSlot(const Call& call, size_t i, int64_t at = 0) {
  return {call.in<T>(i) + at, call.out<T>(i) + at};
}

template <class T>
void adamRange(const Call& call, int64_t begin, int64_t end) {
  const PlainSlot<T> w = plainSlot<T>(call, 0), m = plainSlot<T>(call, 1),
                     v = plainSlot<T>(call, 2);
  const T* g = call.in<T>(3);
  const auto c = firstOf<7>(call.in<T>(4));
  forEachVector<T>(begin, end, [&](auto part) { adam(part, c, g, w, m, v); });
}

template <class T>
void momentumRange(const Call& call, int64_t begin, int64_t end) {
  const PlainSlot<T> w = plainSlot<T>(call, 0), m = plainSlot<T>(call, 1);
  const T* g = call.in<T>(2);
  const auto c = firstOf<5>(call.in<T>(3));
  forEachVector<T>(begin, end, [&](auto part) { momentum(part, c, g, w, m); });
}

template <auto UpdateRange>
Kernel update(int64_t count) {
  return {[count](const Call& call) {
    forRanges(call.pool, count, kCostOfWeight,
              [&](int64_t begin, int64_t end) { UpdateRange(call, begin, end); });
  }};
}

template <class T>
Kernel adamUpdate(int64_t count) {
  return update<adamRange<T>>(count);
}
template <class T>
Kernel momentumUpdate(int64_t count) {
  return update<momentumRange<T>>(count);
}

// A task of `update` is whole blocks.
static_assert(itemsPerTask(kCostOfWeight) % kCompactBlock == 0);

template <Compact Format>
HWY_FLATTEN void compressRange(const Call& call, int64_t begin, int64_t end) {
  compact::Room<Format> room;
  for (int64_t at = begin; at < end; at += kCompactBlock) {
    const int64_t length = std::min(kCompactBlock, end - at);
    compact::Block block(room, at, length);
    block.writeTo(call.outputs, call.in<int64_t>(1)[0]);
    const float* x = call.in(0) + at;
    forEachVector(0, length, [&](auto part) { block.store(part.load(x), part); });
    block.finish();
  }
}

template <Compact Format>
HWY_FLATTEN void decompressRange(const Call& call, int64_t begin, int64_t end) {
  compact::Room<Format> room;
  for (int64_t at = begin; at < end; at += kCompactBlock) {
    const int64_t length = std::min(kCompactBlock, end - at);
    compact::Block block(room, at, length);
    block.readFrom(call.inputs);
    float* x = call.out(0) + at;
    forEachVector(0, length, [&](auto part) { part.store(block.load(part), x); });
  }
}

/// A block of the slot whose parts start at operand `first`, to be read and written.
template <Compact Format>
HWY_INLINE compact::Block<Format> updated(const Call& call, size_t first, int64_t salt,
                                          compact::Room<Format>& room, int64_t at, int64_t length) {
  compact::Block block(room, at, length);
  block.readFrom(call.inputs + first);
  block.writeTo(call.outputs + first, salt);
  return block;
}

template <Compact First, Compact Second>
HWY_FLATTEN void compactAdamRange(const Call& call, int64_t begin, int64_t end) {
  constexpr size_t kSecond = 1 + partsOf(First), kGradient = kSecond + partsOf(Second);
  const auto c = firstOf<7>(call.in(kGradient + 1));
  const auto salts = firstOf<2>(call.in<int64_t>(kGradient + 2));
  compact::Room<First> first;
  compact::Room<Second> second;
  for (int64_t at = begin; at < end; at += kCompactBlock) {
    const int64_t length = std::min(kCompactBlock, end - at);
    const auto m = updated(call, 1, salts[0], first, at, length);
    const auto v = updated(call, kSecond, salts[1], second, at, length);
    const auto w = plainSlot<float>(call, 0, at);
    const float* g = call.in(kGradient) + at;
    forEachVector(0, length, [&](auto part) { adam(part, c, g, w, m, v); });
    m.finish();
    v.finish();
  }
}

template <Compact Format>
HWY_FLATTEN void compactMomentumRange(const Call& call, int64_t begin, int64_t end) {
  constexpr size_t kGradient = 1 + partsOf(Format);
  const auto c = firstOf<5>(call.in(kGradient + 1));
  compact::Room<Format> room;
  for (int64_t at = begin; at < end; at += kCompactBlock) {
    const int64_t length = std::min(kCompactBlock, end - at);
    const auto m = updated(call, 1, call.in<int64_t>(kGradient + 2)[0], room, at, length);
    const auto w = plainSlot<float>(call, 0, at);
    const float* g = call.in(kGradient) + at;
    forEachVector(0, length, [&](auto part) { momentum(part, c, g, w, m); });
    m.finish();
  }
}

Kernel compress(int64_t count, Compact format) {
  using enum Compact;
  if (format == bfloat16) return update<compressRange<bfloat16>>(count);
  return format == signed8 ? update<compressRange<signed8>>(count)
                           : update<compressRange<unsigned8>>(count);
}

Kernel decompress(int64_t count, Compact format) {
  using enum Compact;
  return format == signed8 ? update<decompressRange<signed8>>(count)
                           : update<decompressRange<unsigned8>>(count);
}

Kernel compactUpdate(int64_t count, const std::vector<Compact>& formats) {
  using enum Compact;
  if (formats.size() == 1) {
    return formats[0] == bfloat16 ? update<compactMomentumRange<bfloat16>>(count)
                                  : update<compactMomentumRange<signed8>>(count);
  }
  return formats[0] == bfloat16 ? update<compactAdamRange<bfloat16, bfloat16>>(count)
                                : update<compactAdamRange<signed8, unsigned8>>(count);
}

REGRAD_INSTANTIATE(adamUpdate);
REGRAD_INSTANTIATE(momentumUpdate);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(adamUpdate);
REGRAD_EXPORT(momentumUpdate);
HWY_EXPORT(compress);
HWY_EXPORT(decompress);
HWY_EXPORT(compactUpdate);

Kernel adamUpdate(int64_t count, DType dtype) { return REGRAD_FOR(dtype, adamUpdate)(count); }
Kernel momentumUpdate(int64_t count, DType dtype) {
  return REGRAD_FOR(dtype, momentumUpdate)(count);
}

Kernel compress(int64_t count, Compact format) {
  return HWY_DYNAMIC_DISPATCH(compress)(count, format);
}

Kernel decompress(int64_t count, Compact format) {
  return HWY_DYNAMIC_DISPATCH(decompress)(count, format);
}

Kernel compactUpdate(int64_t count, const std::vector<Compact>& formats) {
  return HWY_DYNAMIC_DISPATCH(compactUpdate)(count, formats);
}

}  // namespace regrad::kernels
#endif
