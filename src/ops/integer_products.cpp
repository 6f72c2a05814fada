#include "ops/integer_products.hpp"

#include "base/element.hpp"
#include "base/narrow.hpp"
#include "ops/ops.hpp"
#include "ops/quantized.hpp"

namespace regrad::ops {
namespace {

/// The greatest magnitude that a centred code can have.
double reachOf(const Codes& codes) {
  const auto [least, greatest] = rangeOf(codes.values.dtype());
  if (!codes.zero) return std::max(-least, greatest);
  const Tensor* zeros =
      codes.zero.is(kReshape) ? codes.zero.operand(0).constant() : codes.zero.constant();
  if (zeros == nullptr) return greatest - least;
  double reach = 1;
  for (int64_t i = 0; i < zeros->size(); ++i) {
    const auto zero = elementOf<double>(*zeros, i);
    reach = std::max({reach, zero - least, greatest - zero});
  }
  return reach;
}

Value matmulInPieces(const Codes& a, const Codes& b) {
  const Value right = b.centred();
  const int64_t axis = std::max<int64_t>(right.rank() - 2, 0);
  const Dim depth = right.dim(axis);
  const Shape fitted = joined(subShape(a.values.shape(), 0, a.values.rank() - 1), {depth});
  const Value left = expectShape(a.centred(), fitted, "the left operand");
  return sumOfPieces(depth, exactTerms(a, b), [&](Dim start, Dim size) {
    return matmul(sliceAxis(left, -1, start, size), sliceAxis(right, axis, start, size));
  });
}

Types inferByteMatmul(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!mayEqual(a.dim(-1), b.dim(0)) ||
      (node.input(3).rank() > 0 && !mayEqual(node.input(3).shape(), {b.dim(1)}))) {
    fail("cannot multiply matrices {} and {}, the second with zero points of {}",
         toString(a.type()), toString(b.type()), toString(node.input(3).shape()));
  }
  return {{DType::int32, joined(subShape(a.shape(), 0, a.rank() - 1), {b.dim(1)})}};
}

Values expandByteMatmul(const Node& node) {
  return {matmulInPieces({node.input(0), node.input(2)}, {node.input(1), node.input(3)})};
}

/// The product as one node, where it has the form of a layer's.
Value byteMatmul(const Codes& a, const Codes& b) {
  const auto zeroOf = [](const Codes& x) {
    return x.zero ? x.zero : x.values.graph().scalar(0, x.values.dtype());
  };
  const Value zeros = zeroOf(b);
  if (b.values.rank() != 2 || zeroOf(a).rank() > 0 || zeros.rank() > 2) return {};
  const Dim count = countOf(zeros.shape());
  return make(kByteMatmul,
              {a.values, b.values, zeroOf(a), reshape(zeros, count == 1 ? Shape() : Shape{count})});
}

}  // namespace

const Primitive kByteMatmul = {
    .name = "byte_matmul",
    .infer = inferByteMatmul,
    .expand = expandByteMatmul,
};

Value Codes::centred() const {
  const Value real = realCodes(values, DType::float32);
  return zero ? real - cast(zero, DType::float32) : real;
}

Value integerMatmul(const Codes& a, const Codes& b) {
  const Value rough = matmul(a.centred(), b.centred());
  const Value whole = byteMatmul(a, b);
  return straightThrough(whole ? whole : matmulInPieces(a, b), rough);
}

int64_t exactTerms(const Codes& a, const Codes& b) {
  return static_cast<int64_t>(0x1p24 / (reachOf(a) * reachOf(b)));
}

Value sumOfPieces(Dim depth, int64_t most, FunctionRef<Value(Dim, Dim)> piece) {
  const int64_t count = maxDim(floorDiv(depth + (most - 1), most), 1).get();
  if (count == 1) return cast(piece(0, depth), DType::int32);
  Value total;
  for (int64_t i = 0; i < count; ++i) {
    const Dim start = floorDiv(depth * i, count);
    const Value part = cast(piece(start, floorDiv(depth * (i + 1), count) - start), DType::int32);
    total = total ? total + part : part;
  }
  return total;
}

}  // namespace regrad::ops
