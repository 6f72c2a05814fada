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

/// How many products of these codes add up exactly: at least 258.
int64_t exactTerms(const Codes& a, const Codes& b) {
  return static_cast<int64_t>(0x1p24 / (reachOf(a) * reachOf(b)));
}

/// The sum of piece(start, size) over near-equal pieces of [0, depth), each of at most `most`.
/// A dynamic depth is asked only for their number, so that most new sizes reuse the graph.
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
  return {{node.get<DType>("dtype"), joined(subShape(a.shape(), 0, a.rank() - 1), {b.dim(1)})}};
}

Values expandByteMatmul(const Node& node) {
  const Codes a{node.input(0), node.input(2)}, b{node.input(1), node.input(3)};
  return {isFloat(node.dtype()) ? matmul(a.centred(), b.centred()) : matmulInPieces(a, b)};
}

Types inferByteConv(const Node& node) {
  const Value x = node.input(0), w = node.input(1);
  if (!mayEqual(x.dim(-1), w.dim(1) * node.integer("groups")) ||
      (node.input(3).rank() > 0 && !mayEqual(node.input(3).shape(), {w.dim(0)}))) {
    fail("cannot convolve {} with channels last by {}, with zero points of {}", toString(x.type()),
         toString(w.type()), toString(node.input(3).shape()));
  }
  return {
      {node.get<DType>("dtype"), joined(joined({x.dim(0)}, slidingOf(node).output), {w.dim(0)})}};
}

/// A convolution that may not use Winograd's algorithm, which rounds.
Value withoutWinograd(Value y) {
  if (!y.is(kConv)) return y;
  Attributes attributes = y.node().attributes();
  attributes.emplace_back("winograd", int64_t{0});
  return make(kConv, y.node().inputs(), attributes, y.node().dims());
}

Values expandByteConv(const Node& node) {
  const Value given = node.input(1);
  const Codes input{node.input(0), node.input(2)};
  Ints order = sequence(2, given.rank());
  order.insert(order.end(), {1, 0});
  const Codes filter{transpose(given, order), node.input(3)};
  const Value x = input.centred(), w = filter.centred();
  const Sliding window = slidingOf(node);
  const int64_t groups = node.integer("groups");
  if (isFloat(node.dtype())) return {conv(x, w, window, groups)};
  const int64_t most = exactTerms(input, filter) / countOf(window.taps).get();
  if (most == 0) {
    const Value y = conv(cast(x, DType::float64), cast(w, DType::float64), window, groups);
    return {cast(y, DType::int32)};
  }
  const Dim depth = w.dim(-2);
  const Shape pixels = subShape(x.shape(), 0, x.rank() - 1);
  return {sumOfPieces(depth, most, [&](Dim start, Dim size) {
    const Value some = sliceAxis(reshape(x, joined(pixels, {groups, depth})), -1, start, size);
    return withoutWinograd(conv(size == depth ? x : reshape(some, joined(pixels, {groups * size})),
                                sliceAxis(w, -2, start, size), window, groups));
  })};
}

/// One number, or a vector.
Value zerosOf(const Codes& x) {
  if (!x.zero) return x.values.graph().scalar(0, x.values.dtype());
  const Dim count = countOf(x.zero.shape());
  return reshape(x.zero, count == 1 ? Shape() : Shape{count});
}

}  // namespace

const Primitive kByteMatmul = {
    .name = "byte_matmul",
    .infer = inferByteMatmul,
    .expand = expandByteMatmul,
};

const Primitive kByteConv = {
    .name = "byte_conv",
    .infer = inferByteConv,
    .expand = expandByteConv,
};

Value Codes::centred() const {
  const Value real = realCodes(values, DType::float32);
  return zero ? real - cast(zero, DType::float32) : real;
}

Value integerMatmul(const Codes& a, const Codes& b) {
  const Value rough = matmul(a.centred(), b.centred());
  const Value whole = byteMatmul(a, b, DType::int32);
  return straightThrough(whole ? whole : matmulInPieces(a, b), rough);
}

Value byteMatmul(const Codes& a, const Codes& b, DType dtype) {
  if (b.values.rank() != 2 || (a.zero && a.zero.rank() > 0) || (b.zero && b.zero.rank() > 2))
    return {};
  return make(kByteMatmul, {a.values, b.values, zerosOf(a), zerosOf(b)}, {{"dtype", dtype}});
}

Value byteConv(const Codes& x, const Codes& w, const Sliding& window, int64_t groups, DType dtype) {
  return make(kByteConv, {x.values, w.values, zerosOf(x), zerosOf(w)},
              {{"dtype", dtype},
               {"groups", groups},
               {"strides", window.strides},
               {"dilations", window.dilations}},
              joined(joined(window.input, window.output), joined(window.taps, window.padBefore)));
}

}  // namespace regrad::ops
