#include "kernels/tile/routines.hpp"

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

HWY_INLINE void prefetchNext(Lookahead& ahead) {
#pragma GCC unroll 4
  for (const float* array : ahead.arrays) __builtin_prefetch(array + ahead.offset);
  ahead.offset += ahead.advance;
}

/// Takes `x` through the functions, with their other operands from `others` on.
template <Scalar First, Scalar... Rest, class Part>
HWY_INLINE Floats applyChain(Floats x, const float* const* others, Part part) {
  if constexpr (arityOf(First) == 1) {
    x = apply(Is<First>(), x);
  } else if constexpr (arityOf(First) == 2) {
    x = apply(Is<First>(), x, part.load(others[0]));
  } else {
    x = apply(Is<First>(), x, part.load(others[0]), part.load(others[1]));
  }
  if constexpr (sizeof...(Rest) == 0) {
    return x;
  } else {
    return applyChain<Rest...>(x, others + arityOf(First) - 1, part);
  }
}

/// The arrays of a step, from some group on.
template <Scalar... Functions>
class Cursor {
 public:
  HWY_INLINE Cursor(const Step& step, float* const* slots, int64_t group)
      : result_(slots[step.result] + group * kGroup) {
#pragma GCC unroll 8
    for (int i = 0; i < kOperands; ++i) {
      advances_[i] = step.operands[i].stride * kGroup;
      operands_[i] = slots[step.operands[i].slot] + group * advances_[i];
    }
  }

  template <class Part>
  HWY_INLINE void compute(Part part) const {
    Floats x = part.load(operands_[0]);
    if constexpr (sizeof...(Functions) > 0) x = applyChain<Functions...>(x, operands_ + 1, part);
    part.store(x, result_);
  }

  HWY_INLINE void computeGroup() {
    if constexpr ((isCheap(Functions) && ...)) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < kGroup; at += kLanes) compute(Whole{at});
    } else {
      for (int64_t at = 0; at < kGroup; at += kLanes) compute(Whole{at});
    }
#pragma GCC unroll 8
    for (int i = 0; i < kOperands; ++i) operands_[i] += advances_[i];
    result_ += kGroup;
  }

 private:
  static constexpr int kOperands = (1 + ... + (arityOf(Functions) - 1));
  static_assert(kOperands <= kMostOperands && kGroup % kLanes == 0);

  const float* operands_[kOperands];
  int64_t advances_[kOperands];
  float* result_;
};

/// Kept out of `routine`, whose entry and exit are paid for on every tile.
template <Scalar... Functions>
HWY_NOINLINE HWY_FLATTEN void computeRemainder(const Step& step, float* const* slots,
                                               int64_t count) {
  const Cursor<Functions...> cursor(step, slots, count / kGroup);
  forEachVector(0, count % kGroup, [&](auto part) { cursor.compute(part); });
}

template <Scalar... Functions>
void routine(const Step& step, float* const* slots, int64_t count, Lookahead& lookahead) {
  if (count % kGroup != 0) computeRemainder<Functions...>(step, slots, count);
  Cursor<Functions...> cursor(step, slots, 0);
  for (const bool prefetches = lookahead.advance != 0; count >= kGroup; count -= kGroup) {
    if (prefetches) prefetchNext(lookahead);
    cursor.computeGroup();
  }
}

using Table = std::map<Chain, Routine>;

template <Scalar... Functions>
void enter(Table& table) {
  table[{Functions...}] = routine<Functions...>;
}

template <Scalar Function>
void enterIfDefined(Table& table) {
  if constexpr (Function != Scalar::shiftLeft && Function != Scalar::shiftRight) {
    enter<Function>(table);
  }
}

template <size_t... Function>
void enterEachFunction(Table& table, std::index_sequence<Function...> /*all*/) {
  (enterIfDefined<static_cast<Scalar>(Function)>(table), ...);
}

/// Every function alone, and the chains that training steps are full of. A chain saves a store and
/// a load of each value, which for plain arithmetic is most of the cost.
Table makeTable() {
  using enum Scalar;
  Table table;
  enter<>(table);
  enterEachFunction(table, std::make_index_sequence<static_cast<size_t>(clamp) + 1>());
  enter<add, add>(table);
  enter<add, mul>(table);
  enter<sub, add>(table);
  enter<sub, mul>(table);
  enter<mul, add>(table);
  enter<mul, sub>(table);
  enter<mul, mul>(table);
  enter<neg, mul>(table);
  enter<mul, add, add>(table);
  enter<mul, mul, add>(table);
  // Norms, and their activations.
  enter<sub, mul, add>(table);
  enter<sub, mul, mul>(table);
  enter<sub, mul, add, add>(table);
  enter<sub, mul, mul, add>(table);
  enter<add, relu>(table);
  enter<add, clamp>(table);
  enter<add, add, relu>(table);
  enter<mul, add, relu>(table);
  enter<sub, mul, add, relu>(table);
  enter<sub, mul, add, clamp>(table);
  enter<sub, mul, add, add, relu>(table);
  // Masks, as in the gradients of those activations.
  enter<equal, select>(table);
  enter<less, select>(table);
  enter<lessEqual, select>(table);
  enter<less, bitAnd, select>(table);
  enter<lessEqual, bitAnd, select>(table);
  return table;
}

int64_t vectorLanes() { return kLanes; }

Routine findRoutine(const Chain& chain) {
  static const Table table = makeTable();
  const auto found = table.find(chain);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace
}  // namespace regrad::kernels::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels::tile {

HWY_EXPORT(findRoutine);
HWY_EXPORT(vectorLanes);

int64_t vectorLanes() { return HWY_DYNAMIC_DISPATCH(vectorLanes)(); }
Routine findRoutine(const Chain& chain) { return HWY_DYNAMIC_DISPATCH(findRoutine)(chain); }

}  // namespace regrad::kernels::tile
#endif
