#pragma once

#include <cmath>

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"

// Small questions that patterns ask of a value. Those that give a Value give none for "no".

namespace regrad::rewrites {

inline bool isNumber(Value value, double number) { return ops::uniformValue(value) == number; }

/// The operand of `value` if that is `function` of it.
inline Value argumentOf(Scalar function, Value value) {
  return value && ops::isScalar(value, function) ? value.operand(0) : Value();
}

/// The first result of `match(a, b)` and `match(b, a)`, where `value` is `function` of a and b.
template <class Match>
Value eitherWay(Scalar function, Value value, Match match) {
  if (!value || !ops::isScalar(value, function)) return {};
  const Value found = match(value.operand(0), value.operand(1));
  return found ? found : match(value.operand(1), value.operand(0));
}

/// `found` in the shape of the node that it replaces, whose constants may have stretched it.
inline Replacement inPlaceOf(const Node& node, Value found) {
  if (!found) return std::nullopt;
  return ops::broadcast(found, node.shape());
}

inline std::vector<const Primitive*> rootsOf(std::initializer_list<Scalar> functions) {
  std::vector<const Primitive*> roots;
  for (const Scalar function : functions) roots.push_back(&ops::primitiveOf(function));
  return roots;
}

inline Shape withColumns(Shape shape, Dim columns) {
  shape.back() = columns;
  return shape;
}

/// Whether `x` is a reshape that leaves the last axis alone.
inline bool keepsRows(Value x) {
  return x.is(ops::kReshape) && std::min(x.rank(), x.operand(0).rank()) > 0 &&
         x.operand(0).dim(-1) == x.dim(-1);
}

/// Whether `x` is its operand with the last two axes swapped, and no others.
inline bool isTransposedMatrix(Value x) {
  if (!x.is(ops::kTranspose)) return false;
  const Ints& perm = x.node().ints("perm");
  for (int64_t axis = 0; axis < x.rank() - 2; ++axis) {
    if (perm[axis] != axis) return false;
  }
  return x.rank() >= 2 && perm.back() == x.rank() - 2;
}

}  // namespace regrad::rewrites
