#include "backends/cpu/quantized.hpp"

#include "backends/cpu/operands.hpp"
#include "kernels/byte_conv.hpp"
#include "kernels/rounded_matmul.hpp"
#include "ops/integer_products.hpp"
#include "ops/rounded_products.hpp"

namespace regrad::backends {
namespace {

using plan::Step;

Kernel roundingBlocks(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::roundBlocks(count(node.output(1)), node.integer("size"));
}

/// Of a node whose matrix is its inputs from `first` on.
kernels::PackedShape packedShape(const Node& node, size_t first, bool transposed) {
  using enum kernels::PackedShape::Zeros;
  const Value x = node.input(0);
  const ops::PackedMatrix w = ops::packedMatrixOf(node, first);
  const auto zeros = !w.zeros ? middle : isFloat(w.zeros.dtype()) ? real : packed;
  return {span(x, 0, x.rank() - 1),
          w.codes.dim(0).get(),
          w.codes.dim(1).get(),
          ops::blockSizeOf(w).get(),
          static_cast<int>(w.bits),
          zeros,
          transposed};
}

Kernel packedProduct(const Step& step, int threads) {
  const Node& node = nodeOf(step);
  return kernels::packedMatmul(packedShape(node, 1, node.integer("transposed") != 0), threads);
}

Kernel roundedProduct(const Step& step, int threads) {
  return kernels::roundedMatmul(packedShape(nodeOf(step), 3, true), threads);
}

ConvShape shapeAsConv(const Node& node) {
  const Value x = node.input(0);
  const int64_t in = x.dim(-1).get(), out = node.output().dim(-1).get();
  if (node.is(ops::kByteConv))
    return {x.dim(0).get(), in, out, node.integer("groups"), ops::windowOf(node)};
  return {span(x, 0, x.rank() - 1), in, out, 1, {{1}, {1}, {1}, {1}, {1}, {0}}};
}

bool takesBytes(const Node& node) {
  if (!isFilled(node)) return false;
  const ConvShape shape = shapeAsConv(node);
  return shape.groups == 1 && kernels::fitsByteConv(shape);
}

kernels::ByteConvShape byteShape(const Step& step) {
  const Node& node = nodeOf(step);
  const ops::Strides& strides = step.inputs[1].layout.strides;
  const size_t out = node.is(ops::kByteConv) ? 0 : 1;
  return {shapeAsConv(node),
          strides[out],
          strides[1 - out],
          isSigned(node.input(0).dtype()),
          isSigned(node.input(1).dtype()),
          node.input(3).rank() > 0,
          isFloat(node.dtype())};
}

Tuned onBytes(const Primitive& op) {
  return {.op = &op,
          .make = [](const Step& step,
                     int threads) { return kernels::byteConv(byteShape(step), threads); },
          .takes = takesBytes,
          .isNative = always,
          .reads = [](const Node& node, size_t input,
                      const ops::Layout&) { return input == 1 && node.is(ops::kByteMatmul); },
          .prepack =
              [](const Step& step, int threads) {
                return std::optional(kernels::prepackedByteConv(byteShape(step), threads));
              }};
}

}  // namespace

std::vector<Tuned> quantizedKernels() {
  return {
      {.op = &ops::kPackedMatmul, .make = packedProduct, .takes = isFilledFloat32},
      {.op = &ops::kRoundBlocks, .make = roundingBlocks, .takes = isFilledFloat32},
      {.op = &ops::kRoundedMatmul, .make = roundedProduct, .takes = isFilled, .isNative = always},
      onBytes(ops::kByteMatmul),
      onBytes(ops::kByteConv),
  };
}

}  // namespace regrad::backends
