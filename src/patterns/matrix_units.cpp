#include "patterns/match.hpp"
#include "patterns/tables.hpp"

// A GPU multiplies 16-bit matrices several times as fast if their rows are a multiple of 16 bytes.
// Vocabularies often are not, and their logits are too large to copy or to widen.

namespace regrad::rewrites {
namespace {

using namespace ops;

constexpr int64_t kRowStep = 8;

Shape withColumns(Shape shape, Dim columns) {
  shape.back() = columns;
  return shape;
}

bool keepsRows(Value x) {
  return x.is(kReshape) && x.operand(0).rank() > 0 && x.operand(0).dim(-1) == x.dim(-1);
}

/// The tensor whose first columns `x` is, or else `x`.
Value withSpareColumns(Value x) {
  if (keepsRows(x)) {
    const Value whole = withSpareColumns(x.operand(0));
    return reshape(whole, withColumns(x.shape(), whole.dim(-1)));
  }
  const bool isStart = x.is(kSlice) && x.node().dims(0, 2) == Shape(x.rank(), 0) &&
                       x.node().ints("steps") == Ints(x.rank(), 1) &&
                       x.shape() == withColumns(x.operand(0).shape(), x.dim(-1));
  return isStart ? x.operand(0) : x;
}

/// `x` followed by zeros. Views are passed, so that all products of one tensor share the work.
Value padded(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.is(kTranspose)) {
    const Ints& perm = x.node().ints("perm");
    return transpose(padded(x.operand(0), permuted(shape, inverse(perm))), perm);
  }
  if (keepsRows(x) && shape == withColumns(x.shape(), shape.back())) {
    return reshape(padded(x.operand(0), withColumns(x.operand(0).shape(), shape.back())), shape);
  }
  const Value whole = withSpareColumns(x);
  if (whole.is(kCrossEntropyGrad) && whole.shape() == shape && whole.node().has("classes") &&
      x.dim(-1) == whole.node().integer("classes")) {
    return whole;
  }
  return pad(x, Shape(x.rank(), 0), shape, Ints(x.rank(), 1));
}

Replacement padProduct(const Node& node) {
  constexpr int64_t kShortestSide = 64;
  const Value a = node.input(0), b = node.input(1);
  if (bitsOf(node.dtype()) != 16 || !isFloat(node.dtype()) || b.rank() != 2) return std::nullopt;
  const int64_t k = b.sizes()[0], n = b.sizes()[1];
  if (std::min({k, n}) < kShortestSide || a.count() < kShortestSide * k) return std::nullopt;
  Shape left = withColumns(a.shape(), roundUp(k, kRowStep));
  if (a.rank() == 2 && a.is(kTranspose)) left[0] = roundUp(a.sizes()[0], kRowStep);
  const Shape right = {left.back(), roundUp(n, kRowStep)};
  if (left == a.shape() && right == b.shape()) return std::nullopt;
  const Value whole = make(kMatmul, {padded(a, left), padded(b, right)}, node.attributes());
  return slice(whole, Shape(a.rank(), 0), node.shape(), Ints(a.rank(), 1));
}

/// The 16-bit logits that `x` is widened from, with any padding.
Value narrowLogits(Value x) {
  const Value narrow = argumentOf(Scalar::cast, keepsRows(x) ? x.operand(0) : x);
  if (!narrow || x.dtype() != DType::float32 || bitsOf(narrow.dtype()) != 16 ||
      !isFloat(narrow.dtype()) || x.count() == 0) {
    return {};
  }
  return withSpareColumns(reshape(narrow, x.shape()));
}

Replacement readNarrowLogits(const Node& node) {
  const bool isLoss = node.is(kCrossEntropy);
  const Value result = isLoss ? node.output() : node.input(0);
  if ((!isLoss && !result.is(kCrossEntropyGrad)) || result.node().has("classes")) return std::nullopt;
  Values inputs = result.node().inputs();
  Value& logits = inputs[isLoss ? 0 : 1];
  const int64_t classes = logits.sizes().back();
  logits = narrowLogits(logits);
  if (!logits || (!isLoss && logits.dtype() != node.dtype())) return std::nullopt;
  const Value narrow = make(result.node().op(), inputs, {{"classes", classes}});
  return isLoss ? narrow : sliceAxis(narrow, -1, 0, classes);
}

// What is computed in float32 between two 16-bit products costs only its passes over memory. The
// rest of this file lets those fuse, and keeps what they store narrow.

bool isHalf(Value x) { return isFloat(x.dtype()) && bitsOf(x.dtype()) == 16; }

/// A 16-bit tensor that is widened, and any row that is added to it.
struct Widened {
  explicit Widened(Value x) {
    const auto take = [&](Value wide, Value row) {
      const Value inner = argumentOf(Scalar::cast, wide);
      const bool isRow = !row || (row.rank() > 0 && row.dim(-1) == x.dim(-1) && countOf(row.shape()) == x.dim(-1));
      if (!inner || !isHalf(inner) || inner.shape() != x.shape() || !isRow) return Value();
      bias = row;
      return inner;
    };
    if (x.dtype() != DType::float32 || x.rank() == 0) return;
    narrow = take(x, {});
    if (!narrow) narrow = eitherWay(Scalar::add, x, take);
  }

  static Value of(Value narrow, Value bias) {
    const Value wide = cast(narrow, DType::float32);
    return bias ? wide + reshape(bias, {wide.dim(-1)}) : wide;
  }

  Value narrow, bias;
};

// Gemm takes matrices alone, so exporters flatten its operand and unflatten its result.
Replacement unflattenProduct(const Node& node) {
  const Widened y(node.input(0));
  if (!y.narrow || !y.narrow.is(kMatmul) || y.narrow.rank() != 2 || node.output().rank() <= 2 ||
      !keepsRows(node.output())) {
    return std::nullopt;
  }
  const Value a = y.narrow.operand(0);
  const Values operands = {reshape(a, withColumns(node.shape(), a.dim(-1))), y.narrow.operand(1)};
  return Widened::of(make(kMatmul, operands, y.narrow.node().attributes()), y.bias);
}

// The queries, keys and values of one product.
Replacement sliceBeforeWidening(const Node& node) {
  const Widened y(node.input(0));
  if (!y.narrow) return std::nullopt;
  const Value part = make(kSlice, {y.narrow}, node.attributes(), node.dims());
  return Widened::of(part, y.bias ? sliceAxis(y.bias, -1, node.dims(0, 2).back(), part.dim(-1), node.ints("steps").back()) : Value());
}

/// So that the sum fuses with what makes `x`, where a reshape leaves its axes alone.
Value sumBeforeReshape(Value x, const Ints& axes) {
  const Value total = sum(x, axes);
  const int64_t end = axes.empty() ? 0 : std::ranges::max(axes) + 1;
  if (!x.is(kReshape) || x.operand(0).rank() < end ||
      subShape(x.operand(0).shape(), 0, end) != subShape(x.shape(), 0, end)) {
    return total;
  }
  return reshape(sum(x.operand(0), axes), total.shape());
}

// And their gradients, which are narrowed for the product and summed for the bias.
Replacement narrowBeforeConcat(const Node& node) {
  const Value whole = node.input(0);
  if (!whole.is(kConcat) || whole.dtype() != DType::float32) return std::nullopt;
  const int64_t axis = whole.node().integer("axis");
  const auto isWidened = [](Value x) {
    while (x.is(kReshape) || (x.node().op().scalar && !isHalf(x))) x = x.operand(0);
    return isHalf(x);
  };
  Values parts = whole.node().inputs();
  if ((node.is(kSum) ? contains(node.ints("axes"), axis) : !isHalf(node.output())) ||
      !std::ranges::all_of(parts, isWidened)) {
    return std::nullopt;
  }
  for (Value& part : parts) part = node.is(kSum) ? sumBeforeReshape(part, node.ints("axes")) : cast(part, node.dtype());
  return concat(parts, axis);
}

Replacement dropWidening(const Node& node) {
  const Widened x(node.input(0));
  if (!x.narrow || x.bias || x.narrow.dtype() != node.dtype()) return std::nullopt;
  return x.narrow;
}

}  // namespace

std::vector<Pattern> flatProducts() {
  return {{"UnflattenProduct", Pattern::Use::byDefault, {&kReshape}, unflattenProduct,
           "Gives a GPU's 16-bit product the shape of its readers, so that what follows it can fuse"}};
}

std::vector<Pattern> matrixUnits() {
  using enum Pattern::Use;
  return {
      {"PadProduct", byDefault, {&kMatmul}, padProduct,
       "Pads the rows of 16-bit matrices to the multiple that a GPU multiplies fastest"},
      {"NarrowLogits", byDefault, {&kCrossEntropy, &primitiveOf(Scalar::cast)}, readNarrowLogits,
       "Lets a GPU's cross-entropy read 16-bit logits and write their gradient, with no wide copy"},
      {"DropWidening", byDefault, rootsOf({Scalar::cast}), dropWidening,
       "Removes a GPU's cast from 16 bits to 32 that is cast back at once"},
      {"SliceBeforeWidening", byDefault, {&kSlice}, sliceBeforeWidening,
       "Slices a GPU's 16-bit tensor before it is widened and a bias is added"},
      {"NarrowBeforeConcat", byDefault, {&kSum, &primitiveOf(Scalar::cast)}, narrowBeforeConcat,
       "Narrows or sums the widened parts of a GPU's concatenation, in place of the whole"},
  };
}

}  // namespace regrad::rewrites
