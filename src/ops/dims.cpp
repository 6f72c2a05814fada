#include "ops/dims.hpp"

#include "base/element.hpp"
#include "ir/rewriter.hpp"
#include "ops/ops.hpp"

namespace regrad {
namespace {

/// Applies `function` to Dims of which at least one is dynamic.
Value dynamic(Scalar function, Dim a, Dim b) {
  Graph& graph = (a.isStatic() ? b : a).value().graph();
  return ops::apply(function, {graph.scalar(a), graph.scalar(b)});
}

bool bothStatic(Dim a, Dim b) { return a.isStatic() && b.isStatic(); }

Dim checked(bool overflows, const int64_t& result) {
  require(!overflows, "a size or position overflows 64 bits");
  return result;
}

/// Whether `scalar` is surely not negative, by a look at no more than `depth` levels of it.
bool isSize(Value scalar, int depth = 4) {
  if (scalar.is(kSymbol)) return true;
  if (scalar.is(kConstant)) return scalar.constant()->item<int64_t>() >= 0;
  const std::optional<Scalar> function = scalar.node().op().scalar;
  const auto operandIsSize = [&](Value operand) { return isSize(operand, depth - 1); };
  if (depth == 0) return false;
  if (function == Scalar::max) return std::ranges::any_of(scalar.node().inputs(), operandIsSize);
  return (function == Scalar::add || function == Scalar::mul || function == Scalar::div ||
          function == Scalar::min) &&
         std::ranges::all_of(scalar.node().inputs(), operandIsSize);
}

bool isSize(Dim dim) { return dim.isStatic() ? dim.get() >= 0 : isSize(dim.value()); }
bool isNegative(Dim dim) { return dim.isStatic() && dim.get() < 0; }

/// The outcome of comparing two Dims, where it is known.
std::optional<bool> decide(Scalar comparison, Dim a, Dim b) {
  if (comparison == Scalar::equal) {
    if (a == b || bothStatic(a, b)) return a == b;
    if ((isSize(a) && isNegative(b)) || (isNegative(a) && isSize(b))) return false;
  } else if (comparison == Scalar::less) {
    if (bothStatic(a, b)) return a.get() < b.get();
    if (a == b || (isSize(a) && (b == 0 || isNegative(b)))) return false;
    if (isNegative(a) && isSize(b)) return true;
  }
  return std::nullopt;
}

Dim choose(Scalar comparison, Dim a, Dim b, Dim then, Dim otherwise) {
  if (then == otherwise) return then;
  if (const std::optional<bool> known = decide(comparison, a, b)) return *known ? then : otherwise;
  const Value condition = dynamic(comparison, a, b);
  Graph& graph = condition.graph();
  return Dim(ops::select(condition, graph.scalar(then), graph.scalar(otherwise)));
}

Value elementAt(Value tensor, int64_t i, int depth);

Value elementOfFunction(const Node& node, int64_t i, int depth) {
  Values operands;
  for (const Value input : node.inputs()) {
    operands.push_back(elementAt(input, ops::countOf(input.shape()) == 1 ? 0 : i, depth));
  }
  const Scalar function = *node.op().scalar;
  if (function == Scalar::select && operands[0].is(kConstant)) {
    return operands[operands[0].constant()->item<bool>() ? 1 : 2];
  }
  if (function == Scalar::cast) return ops::cast(operands[0], node.dtype());
  if (operands.size() == 2 && operands[0].dtype() == DType::int64) {
    const Dim a(operands[0]);
    const Dim b(operands[1]);
    if (const std::optional<bool> known = decide(function, a, b)) {
      return node.graph().scalar(*known ? 1 : 0, DType::boolean);
    }
  }
  return ops::applyLike(node, operands);
}

/// Element `i` of a tensor of static shape, as a scalar, traced through `depth` nodes at most.
Value elementAt(Value tensor, int64_t i, int depth) {
  using namespace ops;
  if (tensor.rank() == 0 && tensor.is(kSymbol)) return tensor;
  const Node& node = tensor.node();
  const auto isVector = [](Value v) { return v.rank() <= 1 && isStatic(v.shape()); };
  if (depth-- > 0 && isVector(tensor) && std::ranges::all_of(node.inputs(), isVector)) {
    if (node.is(kReshape)) {
      return node.input(0).rank() == 0 ? node.input(0) : elementAt(node.input(0), i, depth);
    }
    if (node.op().scalar) return elementOfFunction(node, i, depth);
    if (node.is(kBroadcast)) return elementAt(node.input(0), 0, depth);
    if (node.is(kSlice) && isStatic(node.dims())) {
      return elementAt(node.input(0), node.dims()[0].get() + i * node.ints("steps")[0], depth);
    }
    if (node.is(kGather) && node.input(1).is(kConstant)) {
      const int64_t size = node.input(0).dim(0).get();
      const auto at = elementOf<int64_t>(*node.input(1).constant(), i);
      if (at >= -size && at < size) return elementAt(node.input(0), (at + size) % size, depth);
    }
    for (int64_t start = 0; const Value part : node.is(kConcat) ? node.inputs() : Values()) {
      if (i < start + part.dim(0).get()) return elementAt(part, i - start, depth);
      start += part.dim(0).get();
    }
  }
  return reshape(sliceAxis(reshape(tensor, {countOf(tensor.shape())}), 0, i, 1), {});
}

}  // namespace

Dim operator+(Dim a, Dim b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  if (!bothStatic(a, b)) return Dim(dynamic(Scalar::add, a, b));
  int64_t result = 0;
  return checked(__builtin_add_overflow(a.get(), b.get(), &result), result);
}

Dim operator-(Dim a, Dim b) {
  if (b == 0 || a == b) return b == 0 ? a : 0;
  if (!bothStatic(a, b)) return Dim(dynamic(Scalar::sub, a, b));
  int64_t result = 0;
  return checked(__builtin_sub_overflow(a.get(), b.get(), &result), result);
}

Dim operator*(Dim a, Dim b) {
  if (a == 0 || b == 0) return 0;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!bothStatic(a, b)) return Dim(dynamic(Scalar::mul, a, b));
  int64_t result = 0;
  return checked(__builtin_mul_overflow(a.get(), b.get(), &result), result);
}

namespace ops {

Dim floorDiv(Dim a, Dim b) {
  require(b != 0, "a size is divided by zero");
  if (b == 1 || b == -1) return a * b;
  if (bothStatic(a, b)) {
    const bool roundedUp = a.get() % b.get() != 0 && (a.get() < 0) != (b.get() < 0);
    return a.get() / b.get() - (roundedUp ? 1 : 0);
  }
  if (!isSize(a) || !isSize(b)) a = a - Dim(dynamic(Scalar::mod, a, b));
  return Dim(dynamic(Scalar::div, a, b));
}

Dim minDim(Dim a, Dim b) {
  if (const std::optional<bool> less = decide(Scalar::less, a, b)) return *less ? a : b;
  if (const std::optional<bool> less = decide(Scalar::less, b, a)) return *less ? b : a;
  return Dim(dynamic(Scalar::min, a, b));
}

Dim maxDim(Dim a, Dim b) {
  if (const std::optional<bool> less = decide(Scalar::less, a, b)) return *less ? b : a;
  if (const std::optional<bool> less = decide(Scalar::less, b, a)) return *less ? a : b;
  return Dim(dynamic(Scalar::max, a, b));
}

Dim ifEqual(Dim a, Dim b, Dim then, Dim otherwise) {
  return choose(Scalar::equal, a, b, then, otherwise);
}

Dim ifLess(Dim a, Dim b, Dim then, Dim otherwise) {
  return choose(Scalar::less, a, b, then, otherwise);
}

Dim countOf(const Shape& shape) {
  Dim known = 1;
  Dim unknown = 1;
  for (const Dim dim : shape) {
    Dim& factor = dim.isStatic() ? known : unknown;
    factor = factor * dim;
  }
  return unknown * known;
}

Dim quotient(Shape a, Shape b) {
  for (Dim& divisor : b) {
    const auto twin = std::ranges::find(a, divisor);
    if (twin != a.end() && divisor != 0) *twin = divisor = 1;
  }
  const Dim divisor = countOf(b);
  for (Dim& dim : a) {
    if (bothStatic(dim, divisor) && divisor.get() > 0 && dim.get() % divisor.get() == 0) {
      dim = floorDiv(dim, divisor);
      return countOf(a);
    }
  }
  return floorDiv(countOf(a), divisor);
}

Shape subShape(const Shape& shape, int64_t begin, int64_t end) {
  if (begin < 0 || end > std::ssize(shape)) fail("the shape {} has too few axes", toString(shape));
  return begin < end ? Shape(shape.begin() + begin, shape.begin() + end) : Shape();
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape broadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcastShapes(b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& dim = result[a.size() - b.size() + i];
    if (dim == b[i] || b[i] == 1) continue;
    if (bothStatic(dim, b[i]) && dim != 1) {
      fail("the shapes {} and {} do not broadcast", toString(a), toString(b));
    }
    dim = b[i].isStatic() ? b[i] : ifEqual(dim, 1, b[i], dim);
  }
  return result;
}

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of {} axes", axis,
          rank);
  return axis < 0 ? axis + rank : axis;
}

Value tensorOf(Graph& graph, const Shape& dims) {
  if (isStatic(dims)) {
    const Ints sizes = sizesOf(dims);
    return graph.constant(Tensor::copy_of(TensorView(sizes.data(), {std::ssize(sizes)})));
  }
  Values parts;
  for (const Dim dim : dims) parts.push_back(reshape(graph.scalar(dim), {1}));
  return concat(parts, 0);
}

Shape elementsOf(Value tensor) {
  // Exporters' shape arithmetic is a few nodes deep. The bound keeps a hostile one cheap.
  constexpr int kTraceDepth = 12;
  require(isInteger(tensor.dtype()), "expected integers, not {}", dtype_name(tensor.dtype()));
  const int64_t count = product(tensor.sizes());
  const std::optional<Tensor> known = evaluate(tensor);
  Shape elements;
  for (int64_t i = 0; i < count; ++i) {
    elements.push_back(known ? Dim(elementOf<int64_t>(*known, i))
                             : Dim(cast(elementAt(tensor, i, kTraceDepth), DType::int64)));
  }
  return elements;
}

Value numberLike(Value like, Dim size) { return cast(like.graph().scalar(size), like.dtype()); }

}  // namespace ops
}  // namespace regrad
