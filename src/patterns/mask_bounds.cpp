// Exporters spell a causal mask in many ways, and mix it with padding and with packed sequences.
// Interval arithmetic on the two sides of the diagonal, query by query, sees through all of them,
// and never makes the square.
#include "patterns/mask_bounds.hpp"

#include <unordered_map>

#include "base/element.hpp"
#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

constexpr Bounds kNoElement = {HUGE_VAL, -HUGE_VAL};

Bounds hull(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Bounds exactly(double x) { return std::isnan(x) ? Bounds() : Bounds{x, x}; }
Bounds flag(bool isSure, bool isPossible) { return {isSure ? 1.0 : 0.0, isPossible ? 1.0 : 0.0}; }
Bounds anyOf(DType dtype) { return dtype == DType::boolean ? Bounds{0, 1} : Bounds(); }

/// Of a function that rises or falls with each operand.
Bounds atCorners(Bounds a, Bounds b, auto function) {
  return hull(hull(exactly(function(a.low, b.low)), exactly(function(a.low, b.high))),
              hull(exactly(function(a.high, b.low)), exactly(function(a.high, b.high))));
}

/// Floats round, and integers may wrap.
Bounds storedAs(DType dtype, Bounds x) {
  if (dtype == DType::boolean) return flag(x.low > 0 || x.high < 0, x.low != 0 || x.high != 0);
  for (double* end : {&x.low, &x.high}) {
    uint64_t element = 0;
    storeElement(dtype, &element, 0, *end);
    const double exact = std::exchange(*end, loadElement<double>(dtype, &element, 0));
    if (!isFloat(dtype) && (*end != exact || std::abs(exact) > 0x1p52)) return {};
  }
  return x;
}

Bounds boundsOfFunction(const Node& node, std::span<const Bounds> x) {
  const Bounds a = x.front(), b = x.back();
  const auto ifLogical = [&](Bounds y) { return node.dtype() == DType::boolean ? y : Bounds(); };
  const bool meet = a.low <= b.high && b.low <= a.high;
  switch (*node.op().scalar) {
    case Scalar::cast: return a;
    case Scalar::add: return atCorners(a, b, std::plus());
    case Scalar::sub: return atCorners(a, b, std::minus());
    case Scalar::mul: return atCorners(a, b, std::multiplies());
    case Scalar::less: return flag(a.high < b.low, a.low < b.high);
    case Scalar::lessEqual: return flag(a.high <= b.low, a.low <= b.high);
    case Scalar::equal: return flag(meet && a.low == a.high && b.low == b.high, meet);
    case Scalar::bitNot: return ifLogical({1 - a.high, 1 - a.low});
    case Scalar::bitAnd: return ifLogical({a.low * b.low, a.high * b.high});
    case Scalar::bitOr: return ifLogical({a.low + b.low, a.high + b.high});
    case Scalar::select: return hull(a.high > 0 ? x[1] : kNoElement, a.low > 0 ? kNoElement : b);
    default: return {};
  }
}

class Bounder {
 public:
  /// Entry 2 i is for the keys up to query i, and entry 2 i + 1 for those after it.
  using Sides = std::vector<Bounds>;

  explicit Bounder(int64_t queries) : queries_(queries) {}

  const Sides& operator()(Value x, int depth = 40) {
    if (const auto known = known_.find(x); known != known_.end()) return known->second;
    Sides found = depth > 0 && isComputable(x.dtype()) ? find(x, depth - 1) : all(anyOf(x.dtype()));
    return known_[x] = std::move(found);
  }

 private:
  static int64_t sizeFromEnd(Value x, int64_t axis) {
    return x.rank() < axis ? 1 : x.dim(-axis).get();
  }

  Sides all(Bounds bounds) const { return Sides(2 * queries_, bounds); }

  Sides find(Value x, int depth) {
    const int64_t rows = sizeFromEnd(x, 2), columns = sizeFromEnd(x, 1);
    const bool isConstant = x.node().source() == Node::Source::constants;
    if (isConstant && (rows == 1 || columns == 1)) return ofConstant(x);
    if (x.is(kBroadcast) || (keepsRows(x) && sizeFromEnd(x.operand(0), 2) == rows))
      return (*this)(x.operand(0), depth);
    if (!x.node().op().scalar) return isConstant ? ofConstant(x) : all(anyOf(x.dtype()));
    std::vector<const Sides*> inputs;
    for (const Value input : x.node().inputs()) inputs.push_back(&(*this)(input, depth));
    Sides sides = all({});
    std::vector<Bounds> operands(inputs.size());
    for (size_t i = 0; i < sides.size(); ++i) {
      std::ranges::transform(inputs, operands.begin(), [i](const Sides* of) { return (*of)[i]; });
      sides[i] = storedAs(x.dtype(), boundsOfFunction(x.node(), operands));
    }
    return sides;
  }

  Sides ofConstant(Value x) const {
    Graph scratch;  // so that the plan's graph does not keep the values
    const std::optional<Tensor> tensor = evaluate(Rewriter(scratch)(x));
    if (!tensor) return all(anyOf(x.dtype()));
    const int64_t rows = sizeFromEnd(x, 2), columns = sizeFromEnd(x, 1);
    Sides sides = all(kNoElement);
    std::vector<Bounds> upTo(columns), from(columns + 1, kNoElement);
    for (int64_t row = 0; row * columns < tensor->size(); ++row) {
      for (int64_t j = 0; j < columns; ++j) {
        from[j] = exactly(elementOf<double>(*tensor, row * columns + j));
        upTo[j] = hull(from[j], j > 0 ? upTo[j - 1] : kNoElement);
      }
      for (int64_t j = columns; j-- > 0;) from[j] = hull(from[j], from[j + 1]);
      for (int64_t i = row % rows; i < queries_; i += rows) {
        sides[2 * i] = hull(sides[2 * i], upTo[std::min(i, columns - 1)]);
        sides[2 * i + 1] = hull(sides[2 * i + 1], from[std::min(i + 1, columns - 1)]);
      }
    }
    return sides;
  }

  int64_t queries_;
  std::unordered_map<Value, Sides> known_;
};

}  // namespace

MaskBounds boundsOfMask(Value mask, int64_t queries, int64_t keys) {
  const Bounder::Sides sides = Bounder(queries)(mask);
  MaskBounds bounds{kNoElement, kNoElement};
  for (int64_t i = 0; i < queries; ++i) {
    bounds.earlier = hull(bounds.earlier, sides[2 * i]);
    if (i + 1 < keys) bounds.later = hull(bounds.later, sides[2 * i + 1]);
  }
  return bounds;
}

}  // namespace regrad::rewrites
