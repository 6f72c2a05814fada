#include "patterns/match.hpp"
#include "patterns/tables.hpp"

// A GPU multiplies 16-bit matrices several times as fast if their rows are a multiple of 16 bytes.
// Vocabularies often are not, and their logits are too large to copy or to widen.

namespace regrad::rewrites {
namespace {

using namespace ops;

constexpr int64_t kRowStep = 8;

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
  if (!isHalf(node.dtype()) || b.rank() != 2) return std::nullopt;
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
  if (!narrow || x.dtype() != DType::float32 || !isHalf(narrow.dtype()) || x.count() == 0) {
    return {};
  }
  return withSpareColumns(reshape(narrow, x.shape()));
}

Replacement readNarrowLogits(const Node& node) {
  const bool isLoss = node.is(kCrossEntropy);
  const Value result = isLoss ? node.output() : node.input(0);
  if ((!isLoss && !result.is(kCrossEntropyGrad)) || result.node().has("classes"))
    return std::nullopt;
  Values inputs = result.node().inputs();
  Value& logits = inputs[isLoss ? 0 : 1];
  const int64_t classes = logits.sizes().back();
  logits = narrowLogits(logits);
  if (!logits || (!isLoss && logits.dtype() != node.dtype())) return std::nullopt;
  const Value narrow = make(result.node().op(), inputs, {{"classes", classes}});
  return isLoss ? narrow : sliceAxis(narrow, -1, 0, classes);
}

}  // namespace

std::vector<Pattern> paddedProducts() {
  using enum Pattern::Use;
  return {
      {"PadProduct",
       byDefault,
       {&kMatmul},
       padProduct,
       "Pads the rows of 16-bit matrices to the multiple that a GPU multiplies fastest"},
      {"NarrowLogits",
       byDefault,
       {&kCrossEntropy, &primitiveOf(Scalar::cast)},
       readNarrowLogits,
       "Lets a GPU's cross-entropy read 16-bit logits and write their gradient, with no wide copy"},
  };
}

}  // namespace regrad::rewrites
