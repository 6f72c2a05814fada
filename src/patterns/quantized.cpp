#include "patterns/quantized.hpp"

#include "ops/rounded_products.hpp"
#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

Replacement roundActivations(const Node& product) {
  const PackedMatrix w = packedMatrixOf(product, 1);
  if (!w.roundsInput || product.dtype() != DType::float32) return std::nullopt;
  return roundedMatmul(product.input(0), w);
}

}  // namespace

Pattern roundedActivations() {
  return {
      "RoundActivations",
      Pattern::Use::byDefault,
      {&kPackedMatmul},
      roundActivations,
      "Rounds the input of a MatMulNBits whose accuracy_level is 4 to 8 bits, for integer sums"};
}

}  // namespace regrad::rewrites
