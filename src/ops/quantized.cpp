#include "ops/quantized.hpp"

#include "base/narrow.hpp"
#include "ops/batch.hpp"
#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Types inferStraightThrough(const Node& node) { return {node.input(0).type()}; }
Values exactAlone(const Node& node) { return {node.input(0)}; }
Values toSurrogate(const Node& node, const Values& g) {
  return {{}, cast(g[0], node.input(1).dtype())};
}

/// The surrogate of `codes`, moved as they have been since they were made, if they have one.
Value surrogateOf(Value codes) {
  if (codes.is(kStraightThrough)) return codes.operand(1);
  const Node& node = codes.node();
  const bool selects = node.is(kReshape) || isStridedView(node) || node.is(kGather) ||
                       (node.is(kMaxPool) && codes.index() == 0);
  if (!selects) return {};
  Values inputs = node.inputs();
  const Value surrogate = surrogateOf(inputs[0]);
  if (!surrogate) return {};
  // A pool must choose by the codes, and not by what they were rounded from.
  inputs[0] = straightThrough(cast(inputs[0], surrogate.dtype()), surrogate);
  return make(node.op(), inputs, node.attributes(), node.dims());
}

PackedMatrix matrixOf(const Node& node) { return packedMatrixOf(node, 1); }

Value product(Value x, const PackedMatrix& w, bool transposed) {
  Values inputs = {x, w.codes, w.scales};
  if (w.zeros) inputs.push_back(w.zeros);
  Attributes attributes = {{"bits", w.bits}, {"transposed", int64_t{transposed}}};
  if (w.roundsInput && transposed) attributes.emplace_back("rounds", int64_t{1});
  return make(kPackedMatmul, inputs, attributes);
}

/// code - zero, as [n, blocks, size].
Value centred(const PackedMatrix& w) {
  const DType dtype = w.scales.dtype();
  const Value codes = cast(unpackBits(w.codes, w.bits), dtype);
  if (!w.zeros) return codes - (1 << (w.bits - 1));
  if (isFloat(w.zeros.dtype())) return codes - unsqueeze(w.zeros, {2});
  const Value zeros = sliceAxis(unpackBits(w.zeros, w.bits), 1, 0, w.codes.dim(1));
  return codes - unsqueeze(cast(zeros, dtype), {2});
}

Types inferPackedMatmul(const Node& node) {
  const Value x = node.input(0);
  const PackedMatrix w = matrixOf(node);
  const bool transposed = node.integer("transposed") != 0;
  const Dim n = w.codes.dim(0);
  const Dim depth = transposed ? widthOf(w) : n;
  if (x.dtype() != w.scales.dtype() || x.rank() == 0 || !mayEqual(x.dim(-1), depth)) {
    fail("cannot multiply {} by the packed matrix {}", toString(x.type()),
         toString(Type{w.scales.dtype(), {n, widthOf(w)}}));
  }
  Type type = x.type();
  type.shape.back() = transposed ? n : widthOf(w);
  return {type};
}

Values expandPackedMatmul(const Node& node) {
  const Value matrix = unpacked(matrixOf(node));
  return {
      matmul(node.input(0), node.integer("transposed") != 0 ? transposeMatrix(matrix) : matrix)};
}

// Through the expansion, the gradient would keep the matrix unpacked until the backward pass.
Values packedMatmulGradient(const Node& node, const Values& g) {
  const PackedMatrix w = matrixOf(node);
  const bool transposed = node.integer("transposed") != 0;
  const Value x = flatten(node.input(0), g[0].rank() - 1);
  const Value dy = flatten(g[0], g[0].rank() - 1);
  Values gradients = gradientsOfParts(
      w, transposed ? matmul(transposeMatrix(dy), x) : matmul(transposeMatrix(x), dy));
  gradients.insert(gradients.begin(), product(g[0], w, !transposed));
  return gradients;
}

Values batchPackedMatmul(const Node& node, const Batch& batch) {
  require(std::ranges::count(batch.members, true, &Value::operator bool) == 1 && batch.members[0],
          "packed weights cannot differ between the members of a batch");
  Shape shape = node.input(0).shape();
  if (shape.size() > 1 && shape[0] == 1) shape.erase(shape.begin());
  return {product(reshape(batch.members[0], joined({batch.size}, shape)), matrixOf(node),
                  node.integer("transposed") != 0)};
}

}  // namespace

const Primitive kStraightThrough = {
    .name = "straight_through",
    .infer = inferStraightThrough,
    .expand = exactAlone,
    .gradient = {"StraightThroughGradOp", toSurrogate},
    .batch = batchRows,
};

const Primitive kPackedMatmul = {
    .name = "packed_matmul",
    .infer = inferPackedMatmul,
    .expand = expandPackedMatmul,
    .gradient = {"PackedMatMulGradOp", packedMatmulGradient},
    .batch = batchPackedMatmul,
};

Value straightThrough(Value exact, Value surrogate) {
  if (surrogate.is(kConstant)) return exact;
  return make(kStraightThrough, {exact, surrogate});
}

Value realCodes(Value codes, DType dtype) {
  const Value surrogate = surrogateOf(codes);
  if (!surrogate) return cast(codes, dtype);
  Value exact = codes.is(kStraightThrough) ? codes.operand(0) : codes;
  // Integer codes are rounded and in range before they are cast.
  if (isScalar(exact, Scalar::cast) && !isNarrowFloat(exact.dtype())) exact = exact.operand(0);
  return straightThrough(cast(exact, dtype), surrogate);
}

Value unpackBits(Value bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const Value steps = iota(bytes.graph(), 8 / bits) * bits;
  const Value shifted =
      apply(Scalar::shiftRight, {unsqueeze(bytes, {bytes.rank()}), cast(steps, DType::uint8)});
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  return reshape(apply(Scalar::bitAnd, {shifted, (1 << bits) - 1}), shape);
}

PackedMatrix packedMatrixOf(const Node& node, size_t first) {
  return {node.input(first), node.input(first + 1),
          node.inputs().size() > first + 2 ? node.input(first + 2) : Value(), node.integer("bits"),
          node.has("rounds")};
}

Dim blockSizeOf(const PackedMatrix& w) { return w.codes.dim(2) * (8 / w.bits); }
Dim widthOf(const PackedMatrix& w) { return w.codes.dim(1) * blockSizeOf(w); }

Value unpacked(const PackedMatrix& w) { return flatten(centred(w) * unsqueeze(w.scales, {2}), 1); }

Values gradientsOfParts(const PackedMatrix& w, Value dw) {
  dw = reshape(dw, centred(w).shape());
  Values gradients = {{}, squeeze(sum(dw * centred(w), {2}), {2})};
  if (!w.zeros) return gradients;
  gradients.push_back(isFloat(w.zeros.dtype()) ? -squeeze(sum(dw, {2}), {2}) * w.scales : Value());
  return gradients;
}

Value packedMatmul(Value x, const PackedMatrix& w) { return product(x, w, true); }

}  // namespace regrad::ops
