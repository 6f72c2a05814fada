#include "backends/cpu/epilogue.hpp"

#include "backends/cpu/tuned.hpp"
#include "ops/ops.hpp"

namespace regrad::backends {

std::optional<kernels::Epilogue> epilogueOf(const Node& node, std::span<const Node* const> chain) {
  using namespace ops;
  const bool contracts = node.is(kMatmul) || node.is(kConv) || node.is(kConvInputGrad);
  if (!contracts || node.dtype() != kernels::computedAs(node.dtype()) || !isFilled(node))
    return std::nullopt;
  kernels::Epilogue epilogue;
  Value y = node.output();
  for (const Node* link : chain) {
    const std::optional<Scalar> function = link->op().scalar;
    if (epilogue.function || link->types() != node.types()) return std::nullopt;
    if (function == Scalar::add) {
      const Value other = link->input(link->input(0) == y ? 1 : 0);
      const bool isBias =
          other.rank() > 0 && other.dim(-1) == y.dim(-1) && countOf(other.shape()) == y.dim(-1);
      const bool isInChain = other == node.output() || std::ranges::count(chain, &other.node()) > 0;
      if (std::ranges::count(link->inputs(), y) != 1 || isInChain || plan::isLiteral(other) ||
          epilogue.residual >= 0)
        return std::nullopt;
      if (isBias && epilogue.bias < 0) {
        epilogue.bias = epilogue.inputs();
      } else if (other.shape() == y.shape()) {
        epilogue.residual = epilogue.inputs();
      } else {
        return std::nullopt;
      }
    } else {
      const bool clamps = function == Scalar::clamp && plan::isLiteral(link->input(1)) &&
                          plan::isLiteral(link->input(2));
      const bool activates =
          function == Scalar::relu || function == Scalar::gelu || function == Scalar::silu;
      if (link->input(0) != y || (!clamps && !activates)) return std::nullopt;
      epilogue.function = function;
      if (clamps) {
        epilogue.low = link->input(1).constant()->item<double>();
        epilogue.high = link->input(2).constant()->item<double>();
      }
    }
    y = link->output();
  }
  return epilogue;
}

}  // namespace regrad::backends
