#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

Value shape(const OnnxNode& node) {
  const Value x = node.input(0);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t end = bound(node.integer("end", x.rank()));
  return tensorOf(node.graph(), subShape(x.shape(), bound(node.integer("start")), end));
}

Value size(const OnnxNode& node) { return node.graph().scalar(countOf(node.input(0).shape())); }

bool mayBeNegative(Dim dim) { return ifLess(dim, 0, 1, 0) != 0; }

/// A 0 in a Reshape's target copies the input's size. One that is computed from sizes is taken at
/// its word, which differs only for empty tensors, and keeps equal sizes known as equal.
Shape withZerosCopied(Shape target, Value x) {
  for (int64_t i = 0; i < std::ssize(target); ++i) {
    Dim& dim = target[i];
    if (dim == 0) dim = x.dim(i);
    if (i < x.rank() && mayBeNegative(dim)) dim = ifEqual(dim, 0, x.dim(i), dim);
  }
  return target;
}

/// A -1 stands for the size that the others leave.
Shape withRestFilled(Shape target, Value x) {
  require(std::ranges::count(target, Dim(-1)) <= 1, "the target shape has more than one -1");
  Shape others = target;
  if (const auto rest = std::ranges::find(target, Dim(-1)); rest != target.end()) {
    others.eraseIf([](Dim size) { return size == -1; });
    *rest = quotient(x.shape(), others);
  } else if (std::ranges::any_of(target, mayBeNegative)) {
    for (Dim& dim : others) dim = maxDim(dim, 1);
    const Dim left = quotient(x.shape(), others);
    for (Dim& dim : target) dim = ifEqual(dim, -1, left, dim);
  }
  return target;
}

Value reshapeOp(const OnnxNode& node) {
  const Value x = node.input(0);
  const Shape target = *node.list("shape", 1);
  return reshape(x,
                 withRestFilled(node.flag("allowzero") ? target : withZerosCopied(target, x), x));
}

Value flattenOp(const OnnxNode& node) {
  const Value x = node.input(0);
  return flatten(x, node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(1));
}

Value squeezeOp(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints axes = node.axes(1, x.rank()).value_or(Ints());
  if (!axes.empty()) return squeeze(x, axes);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis).get() == 1) axes.push_back(axis);
  }
  return squeeze(x, axes);
}

Value unsqueezeOp(const OnnxNode& node) {
  const Value x = node.input(0);
  return unsqueeze(x, *node.axes(1, x.rank() + std::ssize(*node.list("axes", 1))));
}

Value transposeOp(const OnnxNode& node) {
  const Ints axes = sequence(0, node.input(0).rank());
  const Ints perm = node.ints("perm", {axes.rbegin(), axes.rend()});
  if (!std::ranges::is_permutation(perm, axes)) {
    fail("perm {} is not an order of {} axes", toString(perm), axes.size());
  }
  return transpose(node.input(0), perm);
}

Value expand(const OnnxNode& node) {
  const Value x = node.input(0);
  return broadcast(x, broadcastShapes(x.shape(), *node.list("shape", 1)));
}

/// Before opset 6, two numbers say how many copies to make, and along which axis.
Shape repeatsOf(const OnnxNode& node) {
  if (node.opset() >= 6) return *node.list("repeats", 1);
  const auto number = [&](size_t i) {
    return elementsOf(cast(node.scalarInput(i), DType::int64))[0];
  };
  Shape repeats(node.input(0).rank(), 1);
  repeats[normalizeAxis(number(2).get(), node.input(0).rank())] = number(1);
  return repeats;
}

Value tile(const OnnxNode& node) {
  Value x = node.input(0);
  const Shape repeats = repeatsOf(node);
  require(std::ssize(repeats) == x.rank(), "it has {} repeats for {} axes", repeats.size(),
          x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape copies = x.shape();
    copies.insert(copies.begin() + axis, repeats[axis]);
    Shape tiled = x.shape();
    tiled[axis] = tiled[axis] * repeats[axis];
    x = reshape(broadcast(unsqueeze(x, {axis}), copies), tiled);
  }
  return x;
}

Dim blockSize(const OnnxNode& node) {
  requireRank("the input", node.input(0), 4, 4);
  const int64_t block = node.integer("blocksize");
  require(block > 0, "blocksize must be positive, not {}", block);
  return block;
}

Value depthToSpace(const OnnxNode& node) {
  const Value x = node.input(0);
  const Dim b = blockSize(node);
  const Dim n = x.dim(0), c = floorDiv(x.dim(1), b * b), h = x.dim(2), w = x.dim(3);
  const Value blocks = node.choice("mode", {"DCR", "CRD"}) == 0
                           ? transpose(reshape(x, {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                           : transpose(reshape(x, {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {n, c, h * b, w * b});
}

Value spaceToDepth(const OnnxNode& node) {
  const Value x = node.input(0);
  const Dim b = blockSize(node);
  const Dim n = x.dim(0), c = x.dim(1), h = floorDiv(x.dim(2), b), w = floorDiv(x.dim(3), b);
  const bool blocksFirst = node.choice("mode", {"DCR", "CRD"}) == 0;
  const Value blocks = transpose(reshape(x, {n, c, h, b, w, b}),
                                 blocksFirst ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  return reshape(blocks, {n, c * b * b, h, w});
}

constexpr Op kOps[] = {
    {"Shape", 1, shape, kAny13, "start:int@15 end:int@15"},
    {"Size", 1, size, kAny13},
    {"Reshape", 1, reshapeOp, "T int64@5 | T: all string bf16@13 narrow@19",
     "shape:ints!<5 allowzero:int@14"},
    {"Flatten", 1, flattenOp, "T | T: floats all@9 string@9 bf16@13 narrow@21", "axis:int"},
    {"Squeeze", 1, squeezeOp, "T int64?@13 | T: all string bf16@13 narrow@19", "axes:ints<13"},
    {"Unsqueeze", 1, unsqueezeOp, "T int64@13 | T: all string bf16@13 narrow@19", "axes:ints!<13"},
    {"Transpose", 1, transposeOp, kAny13, "perm:ints"},
    {"Expand", 8, expand, "T int64 | T: all string bf16@13 narrow@19"},
    {"Tile", {1, 6}, tile, "floats numbers numbers"},
    {"Tile", 6, tile, "T int64 | T: all string bf16@13 narrow@19"},
    {"DepthToSpace", 1, depthToSpace, kAny13, "blocksize:int! mode:string@11"},
    {"SpaceToDepth", 1, spaceToDepth, kAny13, "blocksize:int! mode:string@28"},
};

}  // namespace

OpTable shapeOps() { return kOps; }

}  // namespace regrad::onnx
