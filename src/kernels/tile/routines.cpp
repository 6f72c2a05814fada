#include "kernels/tile/routines.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile/routines.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::tile::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE void prefetchNext(Lookahead& ahead) {
#pragma GCC unroll 4
  for (const void* array : ahead.arrays)
    __builtin_prefetch(static_cast<const T*>(array) + ahead.offset);
  ahead.offset += ahead.advance;
}

/// Takes `x` through the functions, with their other operands from `others` on.
template <Scalar First, Scalar... Rest, class T, class Part>
HWY_INLINE Vec<T> applyChain(Vec<T> x, const T* const* others, Part part) {
  if constexpr (arityOf(First) == 1) {
    x = apply<First>(x);
  } else if constexpr (arityOf(First) == 2) {
    x = apply<First>(x, part.load(others[0]));
  } else {
    x = apply<First>(x, part.load(others[0]), part.load(others[1]));
  }
  if constexpr (sizeof...(Rest) == 0) {
    return x;
  } else {
    return applyChain<Rest...>(x, others + arityOf(First) - 1, part);
  }
}

/// The arrays of a step, from some group on.
template <class T, Scalar... Functions>
class Cursor {
 public:
  HWY_INLINE Cursor(const Step& step, void* const* slots, int64_t group)
      : result_(static_cast<T*>(slots[step.result]) + group * kGroup) {
#pragma GCC unroll 8
    for (int i = 0; i < kOperands; ++i) {
      advances_[i] = step.operands[i].stride * kGroup;
      operands_[i] = static_cast<T*>(slots[step.operands[i].slot]) + group * advances_[i];
    }
  }

  template <class Part>
  HWY_INLINE void compute(Part part) const {
    Vec<T> x = part.load(operands_[0]);
    if constexpr (sizeof...(Functions) > 0) x = applyChain<Functions...>(x, operands_ + 1, part);
    part.store(x, result_);
  }

  HWY_INLINE void computeGroup() {
    if constexpr ((isCheap(Functions) && ...)) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < kGroup; at += kLanesOf<T>) compute(Whole<T>{at});
    } else {
      for (int64_t at = 0; at < kGroup; at += kLanesOf<T>) compute(Whole<T>{at});
    }
#pragma GCC unroll 8
    for (int i = 0; i < kOperands; ++i) operands_[i] += advances_[i];
    result_ += kGroup;
  }

 private:
  static constexpr int kOperands = (1 + ... + (arityOf(Functions) - 1));
  static_assert(kOperands <= kMostOperands && kGroup % kLanesOf<T> == 0);

  const T* operands_[kOperands];
  int64_t advances_[kOperands];
  T* result_;
};

/// Kept out of `routine`, whose entry and exit are paid for on every tile.
template <class T, Scalar... Functions>
HWY_NOINLINE HWY_FLATTEN void computeRemainder(const Step& step, void* const* slots,
                                               int64_t count) {
  const Cursor<T, Functions...> cursor(step, slots, count / kGroup);
  forEachVector<T>(0, count % kGroup, [&](auto part) { cursor.compute(part); });
}

template <class T, Scalar... Functions>
void routine(const Step& step, void* const* slots, int64_t count, Lookahead& lookahead) {
  if (count % kGroup != 0) computeRemainder<T, Functions...>(step, slots, count);
  Cursor<T, Functions...> cursor(step, slots, 0);
  for (const bool prefetches = lookahead.advance != 0; count >= kGroup; count -= kGroup) {
    if (prefetches) prefetchNext<T>(lookahead);
    cursor.computeGroup();
  }
}

struct Precedes {
  bool operator()(const Chain& a, const Chain& b) const {
    return std::ranges::lexicographical_compare(a, b);
  }
};
using Table = std::map<Chain, Routine, Precedes>;

template <class T, Scalar... Functions>
void enter(Table& table) {
  table[{Functions...}] = routine<T, Functions...>;
}

template <class T, Scalar Function>
void enterIfDefined(Table& table) {
  if constexpr (Function != Scalar::shiftLeft && Function != Scalar::shiftRight) {
    enter<T, Function>(table);
  }
}

template <class T, size_t... Function>
void enterEachFunction(Table& table, std::index_sequence<Function...> /*all*/) {
  (enterIfDefined<T, static_cast<Scalar>(Function)>(table), ...);
}

/// Every function alone, and the chains that training steps are full of. A chain saves a store and
/// a load of each value, which for plain arithmetic is most of the cost.
template <class T>
Table makeTable() {
  using enum Scalar;
  Table table;
  enter<T>(table);
  enterEachFunction<T>(table, std::make_index_sequence<static_cast<size_t>(clamp) + 1>());
  enter<T, add, add>(table);
  enter<T, add, mul>(table);
  enter<T, sub, add>(table);
  enter<T, sub, mul>(table);
  enter<T, mul, add>(table);
  enter<T, mul, sub>(table);
  enter<T, mul, mul>(table);
  enter<T, neg, mul>(table);
  enter<T, mul, add, add>(table);
  enter<T, mul, mul, add>(table);
  // Norms, and their activations.
  enter<T, sub, mul, add>(table);
  enter<T, sub, mul, mul>(table);
  enter<T, sub, mul, add, add>(table);
  enter<T, sub, mul, mul, add>(table);
  enter<T, add, relu>(table);
  enter<T, add, clamp>(table);
  enter<T, add, add, relu>(table);
  enter<T, mul, add, relu>(table);
  enter<T, sub, mul, add, relu>(table);
  enter<T, sub, mul, add, clamp>(table);
  enter<T, sub, mul, add, add, relu>(table);
  // Masks, as in the gradients of those activations.
  enter<T, equal, select>(table);
  enter<T, less, select>(table);
  enter<T, lessEqual, select>(table);
  enter<T, less, bitAnd, select>(table);
  enter<T, lessEqual, bitAnd, select>(table);
  return table;
}

int64_t vectorBytes() { return kLanes * sizeof(float); }

Routine findRoutine(const Chain& chain, DType real) {
  static const Table floats = makeTable<float>(), doubles = makeTable<double>();
  const Table& table = real == DType::float64 ? doubles : floats;
  const auto found = table.find(chain);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace
}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::tile {

HWY_EXPORT(findRoutine);
HWY_EXPORT(vectorBytes);

int64_t vectorBytes() { return HWY_DYNAMIC_DISPATCH(vectorBytes)(); }
Routine findRoutine(const Chain& chain, DType real) {
  return HWY_DYNAMIC_DISPATCH(findRoutine)(chain, real);
}

}  // namespace regrad::kernels::tile
#endif
