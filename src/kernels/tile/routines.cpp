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

template <Scalar... Functions>
constexpr int kOperandsOf = (1 + ... + (arityOf(Functions) - 1));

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

template <Scalar... Functions, size_t... I>
HWY_INLINE void runChain(const Step& step, float* const* slots, int64_t count,
                         std::index_sequence<I...> /*operands*/) {
  constexpr int64_t kGroup = 4 * kLanes;
  static_assert(kGroup <= kUniformFloats);
  const float* operands[] = {slots[step.operands[I].slot]...};
  const int64_t advances[] = {step.operands[I].stride * kGroup...};
  float* result = slots[step.result];
  const auto compute = [&](auto part) {
    Floats x = part.load(operands[0]);
    if constexpr (sizeof...(Functions) > 0) x = applyChain<Functions...>(x, operands + 1, part);
    part.store(x, result);
  };
  for (; count >= kGroup; count -= kGroup, result += kGroup) {
    if constexpr ((isCheap(Functions) && ...)) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < kGroup; at += kLanes) compute(Whole{at});
    } else {
      for (int64_t at = 0; at < kGroup; at += kLanes) compute(Whole{at});
    }
    ((operands[I] += advances[I]), ...);
  }
  forEachVector(0, count, compute);
}

template <Scalar... Functions>
HWY_FLATTEN void routine(const Step& step, float* const* slots, int64_t count) {
  static_assert(kOperandsOf<Functions...> <= kMostOperands);
  runChain<Functions...>(step, slots, count, std::make_index_sequence<kOperandsOf<Functions...>>());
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

Routine findRoutine(const Chain& chain) { return HWY_DYNAMIC_DISPATCH(findRoutine)(chain); }

}  // namespace regrad::kernels::tile
#endif
