#include "base/file.hpp"
#include "ops/quantized.hpp"
#include "ops/resize.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// Whether `node` turns a large table of codes into a larger one, as dequantising weights begins.
bool inflatesCodes(const Node& node) {
  if (!node.op().scalar) return false;
  const Tensor& codes = *node.input(0).constant();
  const int64_t bytes = bytesOf(node.dtype(), product(sizesOf(node.shape())));
  return bitsOf(codes.dtype()) <= 8 && codes.dtype() != DType::boolean && bytes > codes.size() &&
         isLargeTable(codes.size());
}

/// Whether `node` pairs each position of one axis with each of another, as a causal mask begins.
bool squaresPositions(const Node& node) {
  using enum Scalar;
  const auto isSmall = [&](Value input) { return 2 * input.count() <= node.output().count(); };
  const std::optional<Scalar> function = node.op().scalar;
  return (function == add || function == sub || function == less || function == lessEqual) &&
         isInteger(node.input(0).dtype()) && std::ranges::all_of(node.inputs(), isSmall) &&
         isLargeTable(node.output().count());
}

/// Whether the result of `node` is large, and is not just another form of a whole weight. Where
/// that follows from the sizes of a feed, each cached plan would keep its own.
bool makesLargeTable(const Node& node) {
  const int64_t count = node.output().count();
  const auto isWhole = [=](Value input) {
    return input.count() <= count && count < 2 * input.count();
  };
  return std::ranges::none_of(node.inputs(), isWhole) && isLargeTable(count);
}

Replacement foldConstants(const Node& node, Phase phase) {
  if (node.is(kStraightThrough) && node.input(1).is(kConstant)) return node.input(0);
  if (!canFold(node) || inflatesCodes(node) || squaresPositions(node)) return std::nullopt;
  if (phase == Phase::forOneShape && makesLargeTable(node)) return std::nullopt;
  const Ints sizes = sizesOf(node.shape());
  if (node.is(kReshape)) return node.graph().constant(node.input(0).constant()->reshaped(sizes));
  // Kernels read these two in place, so a folded copy would only take memory.
  if (node.is(kBroadcast) || (node.is(kTranspose) && sizes.size() == 2)) return std::nullopt;
  const Values folded = fold(node);
  // The result takes the place of the operands, whose file need not stay in memory beside it.
  for (const Value input : node.inputs()) {
    const Tensor& tensor = *input.constant();
    dropPages({{static_cast<const std::byte*>(tensor.data()), tensor.nbytes()}, nullptr});
  }
  return folded;
}

Value unchangedOperand(const Node& node) {
  const Value result = node.output();
  const Scalar function = *node.op().scalar;
  const auto besides = [](double neutral) {
    return [=](Value x, Value other) { return isNumber(other, neutral) ? x : Value(); };
  };
  switch (function) {
    case Scalar::cast: return node.input(0).dtype() == node.dtype() ? node.input(0) : Value();
    case Scalar::neg: return argumentOf(Scalar::neg, node.input(0));
    case Scalar::add: return eitherWay(function, result, besides(0));
    case Scalar::mul: return eitherWay(function, result, besides(1));
    case Scalar::sub: return besides(0)(node.input(0), node.input(1));
    case Scalar::select: {
      const std::optional<double> condition = uniformValue(node.input(0));
      return condition ? node.input(*condition != 0 ? 1 : 2) : Value();
    }
    default: return besides(1)(node.input(0), node.input(1));
  }
}

Replacement opToIdentity(const Node& node) {
  if (node.op().scalar) return inPlaceOf(node, unchangedOperand(node));
  if (node.is(kCheck)) return inPlaceOf(node, isNumber(node.input(1), 1) ? node.input(0) : Value());
  // With equal shapes, only a reversed axis makes a slice or a pad move anything.
  const bool reverses =
      node.has("steps") &&
      std::ranges::any_of(node.ints("steps"), [](int64_t step) { return step < 0; });
  if (node.input(0).shape() != node.shape() || reverses) return std::nullopt;
  return node.input(0);
}

Replacement powToProduct(const Node& pow) {
  if (!isNumber(pow.input(1), 2) && !isNumber(pow.input(1), 3)) return std::nullopt;
  const Value x = pow.input(0);
  return inPlaceOf(pow, isNumber(pow.input(1), 2) ? x * x : x * x * x);
}

Replacement mergeReshapes(const Node& node) {
  if (!node.input(0).is(kReshape)) return std::nullopt;
  return reshape(node.input(0).operand(0), node.shape());
}

Replacement mergeTransposes(const Node& node) {
  const Value inner = node.input(0);
  if (!inner.is(kTranspose)) return std::nullopt;
  return transpose(inner.operand(0), permuted(inner.node().ints("perm"), node.ints("perm")));
}

// Exporters flatten the batch axes of matrices round a transpose.
Replacement reshapeBeforeTranspose(const Node& node) {
  const Value x = node.input(0), y = node.output();
  if (!isTransposedMatrix(x) || std::min(x.rank(), y.rank()) < 3 || x.dim(-1) != y.dim(-1) ||
      x.dim(-2) != y.dim(-2)) {
    return std::nullopt;
  }
  Shape turned = y.shape();
  std::swap(turned[y.rank() - 2], turned[y.rank() - 1]);
  return transposeMatrix(reshape(x.operand(0), turned));
}

Replacement mergeSlices(const Node& node) {
  if (!node.input(0).is(kSlice)) return std::nullopt;
  const Node& inner = node.input(0).node();
  Shape starts = inner.dims(0, 2);
  Ints steps = inner.ints("steps");
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    const int64_t outer = node.ints("steps")[axis];
    const auto isHuge = [](int64_t step) { return step < INT32_MIN || step > INT32_MAX; };
    if (isHuge(steps[axis]) || isHuge(outer)) return std::nullopt;
    starts[axis] = starts[axis] + node.dims()[axis] * steps[axis];
    steps[axis] *= outer;
  }
  return slice(inner.input(0), starts, node.shape(), steps);
}

Replacement sliceToSubsample(const Node& node) {
  Shape spans = node.shape();
  Ints directions;
  Ints strides;
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    const int64_t step = node.ints("steps")[axis];
    directions.push_back(step < 0 ? -1 : 1);
    strides.push_back(step < 0 ? -std::max(step, -INT64_MAX) : step);
    // From the first element taken to the last.
    const Dim size = spans[axis];
    if (strides[axis] > 1) spans[axis] = maxDim(size - 1, 0) * strides[axis] + minDim(size, 1);
  }
  if (directions == node.ints("steps")) return std::nullopt;
  return subsample(slice(node.input(0), node.dims(0, 2), spans, directions), strides);
}

Replacement factorOutOfSum(const Node& node) {
  // In a narrow type the sum alone may overflow where that of the products does not.
  if (node.dtype() != DType::float32 && node.dtype() != DType::float64) return std::nullopt;
  const Ints& axes = node.ints("axes");
  if (const Value x = argumentOf(Scalar::neg, node.input(0))) return -sum(x, axes);
  return inPlaceOf(node, eitherWay(Scalar::mul, node.input(0), [&](Value x, Value factor) {
                     const auto isFixed = [&](int64_t axis) {
                       return factor.rank() == 0 || factor.dim(axis) == 1;
                     };
                     return std::ranges::all_of(axes, isFixed) ? sum(x, axes) * factor : Value();
                   }));
}

Replacement addIntoScatter(const Node& node) {
  return inPlaceOf(node, eitherWay(Scalar::add, node.output(), [](Value x, Value sparse) {
                     if (!sparse.is(kScatter) || combineOf(sparse.node()) != Combine::add ||
                         !isNumber(sparse.operand(0), 0) || x.shape() != sparse.shape()) {
                       return Value();
                     }
                     return make(kScatter, {x, sparse.operand(1), sparse.operand(2)},
                                 sparse.node().attributes());
                   }));
}

// No sum of some of the terms overflows unless that of all their magnitudes does.
Replacement checkBeforeScatter(const Node& check) {
  const Value x = check.input(0);
  if (!x.is(kScatter) || combineOf(x.node()) != Combine::add || !isNumber(x.operand(0), 0) ||
      (x.dtype() != DType::float32 && x.dtype() != DType::float64)) {
    return std::nullopt;
  }
  return allFinite(sum(abs(x.operand(2)), {x.node().integer("axis")}));
}

}  // namespace

std::vector<Pattern> algebra(Phase phase) {
  using enum Pattern::Use;
  using S = Scalar;
  std::vector<const Primitive*> mayDoNothing =
      rootsOf({S::cast, S::neg, S::add, S::sub, S::mul, S::div, S::pow, S::select});
  mayDoNothing.insert(mayDoNothing.end(), {&kReshape, &kBroadcast, &kSlice, &kPad, &kSum, &kCheck});
  return {
      {"OpToIdentity", byDefault, mayDoNothing, opToIdentity,
       "Removes an op that changes nothing: a cast to the same type, x + 0, x * 1, a whole slice"},
      {"Slice2SliceSubsample",
       onRequest,
       {&kSlice},
       sliceToSubsample,
       "Turns a slice with long steps into one with steps of 1 or -1, and a subsample"},
      {"ConstantFolding", byDefault, primitives(),
       [phase](const Node& node) { return foldConstants(node, phase); },
       "Computes ahead of time what depends on constants alone"},
      {"UpsampleToResize",
       byDefault,
       {&kUpsample},
       upsampleAsResize,
       "Turns Upsample into Resize with asymmetric coordinates, rounded down"},
      {"PowToProduct", byDefault, rootsOf({S::pow}), powToProduct,
       "Multiplies out squares and cubes"},
      {"MergeReshapes", byDefault, {&kReshape}, mergeReshapes, "Makes two reshapes one"},
      {"MergeTransposes",
       byDefault,
       {&kTranspose},
       mergeTransposes,
       "Makes two transposes one, or none"},
      {"ReshapeBeforeTranspose",
       byDefault,
       {&kReshape},
       reshapeBeforeTranspose,
       "Reshapes a batch of matrices before they are transposed, where transposes can then meet"},
      {"MergeSlices", byDefault, {&kSlice}, mergeSlices, "Makes two slices one"},
      {"FactorOutOfSum",
       byDefault,
       {&kSum},
       factorOutOfSum,
       "Moves a factor that is the same for all terms outside their sum"},
      {"AddIntoScatter", byDefault, rootsOf({S::add}), addIntoScatter,
       "Scatters into a tensor, in place of adding it to a scatter into zeros"},
      {"CheckBeforeScatter",
       byDefault,
       {&kAllFinite},
       checkBeforeScatter,
       "Checks an embedding's gradient by the rows that were read, and not by the whole table"},
  };
}

Pattern expansion(std::function<bool(const Node&)> wanted) {
  std::vector<const Primitive*> composites = primitives();
  std::erase_if(composites, [](const Primitive* op) { return op->expand == nullptr; });
  const auto expand = [wanted = std::move(wanted)](const Node& node) -> Replacement {
    if (!wanted(node)) return std::nullopt;
    return node.op().expand(node);
  };
  return {"ExpandComposite", Pattern::Use::mandatory, composites, expand,
          "Replaces a composite op that the device has no kernel for by its definition"};
}

}  // namespace regrad::rewrites
