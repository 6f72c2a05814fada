#include "backends/cpu/quantized.hpp"

#include "backends/cpu/operands.hpp"
#include "kernels/rounded_matmul.hpp"
#include "ops/rounded_products.hpp"

namespace regrad::backends {
namespace {

using plan::Step;

Kernel roundingBlocks(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::roundBlocks(count(node.output(1)), node.integer("size"));
}

Kernel roundedProduct(const Step& step, int threads) {
  using enum kernels::PackedShape::Zeros;
  const Value x = nodeOf(step).input(0);
  const ops::PackedMatrix w = ops::packedMatrixOf(nodeOf(step), 3);
  const auto zeros = !w.zeros ? middle : isFloat(w.zeros.dtype()) ? real : packed;
  return kernels::roundedMatmul(
      {span(x, 0, x.rank() - 1), w.codes.dim(0).get(), w.codes.dim(1).get(),
       ops::blockSizeOf(w).get(), static_cast<int>(w.bits), zeros, true},
      threads);
}

}  // namespace

std::vector<Tuned> quantizedKernels() {
  return {
      {.op = &ops::kRoundBlocks, .make = roundingBlocks},
      {.op = &ops::kRoundedMatmul, .make = roundedProduct, .takes = isFilled, .isNative = always},
  };
}

}  // namespace regrad::backends
