#include "onnx/lower/lowerings/joining.hpp"

namespace regrad::onnx {
namespace {

/// Whether `x` is an input of the graph, or a part of one.
bool isFed(Value x) {
  while (x.is(kTag) || x.is(kReshape) || x.is(kGather) || x.is(kSlice) || isScalar(x, Scalar::cast))
    x = x.operand(0);
  return x.is(kInput);
}

/// The shape that the parts share, but for the axis of joining: that of one which is not empty.
/// Only a fed part is suspected, so that the sizes of other results stay plain expressions.
Shape sharedShape(const Values& parts) {
  const auto computed = std::ranges::find_if_not(parts, isFed);
  Shape shape = (computed != parts.end() ? *computed : parts.back()).shape();
  for (const Value part : parts) {
    for (int64_t i = 0; i < std::min<int64_t>(part.rank(), std::ssize(shape)); ++i) {
      if (part.dim(i).isStatic() && !shape[i].isStatic()) shape[i] = part.dim(i);
      if (computed == parts.end() && !shape[i].isStatic())
        shape[i] = ifEqual(countOf(part.shape()), 0, shape[i], part.dim(i));
    }
  }
  return shape;
}

}  // namespace

Value joinParts(Values parts, int64_t axis) {
  const auto isEmpty = [](Value x) { return std::ranges::count(x.shape(), Dim(0)) > 0; };
  const auto filled = std::ranges::find_if_not(parts, isEmpty);
  if (filled == parts.end()) return concat(parts, axis);
  const int64_t rank = filled->rank();
  axis = normalizeAxis(axis, rank);
  parts.eraseIf([&](Value x) { return isEmpty(x) && (x.rank() != rank || x.dim(axis) == 0); });
  Shape shape = sharedShape(parts);
  for (Value& part : parts) {
    if (!isFed(part) || part.rank() != rank || std::ssize(shape) != rank) continue;
    shape[axis] = part.dim(axis);
    if (!mayEqual(part.shape(), shape)) continue;
    Shape allowed;
    for (int64_t i = 0; i < rank; ++i) {
      allowed.push_back(ifEqual(part.dim(axis), 0, part.dim(i), shape[i]));
    }
    part = reshape(expectShape(part, allowed, "a part to join"), shape);
  }
  return concat(parts, axis);
}

}  // namespace regrad::onnx
