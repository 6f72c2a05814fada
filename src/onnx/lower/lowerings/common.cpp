#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

void requireRank(std::string_view what, Value x, int64_t least, int64_t most) {
  if (x.rank() >= least && x.rank() <= most) return;
  const std::string_view bound = least == most ? "" : x.rank() < least ? "at least " : "at most ";
  fail("{} must have {}{} axes, but has the shape {}", what, bound, x.rank() < least ? least : most,
       toString(x.shape()));
}

Value requireShape(std::string_view what, Value x, const Shape& shape) {
  if (!x || x.shape() == shape) return x;
  if (!mayEqual(x.shape(), shape)) {
    fail("{} must have the shape {}, not {}", what, toString(shape), toString(x.shape()));
  }
  const std::string name(what);
  return expectShape(expectShape(x, shape, name), x.shape(), name);
}

void requireBroadcastsTo(std::string_view what, Value x, const Shape& shape) {
  bool fits = x.rank() <= std::ssize(shape);
  for (int64_t i = 1; fits && i <= x.rank(); ++i) {
    fits = x.dim(-i) == 1 || mayEqual(x.dim(-i), shape[shape.size() - i]);
  }
  if (!fits) {
    fail("{} of shape {} does not broadcast to {}", what, toString(x.shape()), toString(shape));
  }
}

Value checkedIndices(Value indices, Dim size) {
  const Value given = cast(indices, DType::int64);
  const Value n = numberLike(given, size);
  const Value valid = check(given, (given >= -n) & (given < n), "index {} is out of range");
  return select(valid < 0, valid + n, valid);
}

Value absPower(Value x, int64_t p) {
  require(p >= 1, "p must be at least 1, not {}", p);
  if (p <= 2) return p == 1 ? abs(x) : square(x);
  return pow(abs(x), p);
}

Value root(Value x, int64_t p) {
  if (p == 1) return x;
  const Value isZero = equal(x, 0);
  const Value positive = select(isZero, 1, x);
  return select(isZero, 0, p == 2 ? sqrt(positive) : pow(positive, 1.0 / static_cast<double>(p)));
}

Value lpNorm(Value x, const Ints& axes, int64_t p) { return root(sum(absPower(x, p), axes), p); }

}  // namespace regrad::onnx
