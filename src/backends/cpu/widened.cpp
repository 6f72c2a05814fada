#include "backends/cpu/widened.hpp"

#include "kernels/convert.hpp"
#include "ops/matmul.hpp"

namespace regrad::backends {
namespace {

std::vector<kernels::Converted> toConvert(const plan::Places& operands, DType dtype) {
  std::vector<kernels::Converted> converted;
  for (size_t i = 0; i < operands.size(); ++i) {
    const plan::Placed& at = operands[i];
    if (at.value.dtype() == dtype) {
      converted.push_back({i, dtype, extentOf(at.value, at.layout)});
    }
  }
  return converted;
}

kernels::Conversions conversionsOf(const plan::Step& step) {
  const DType dtype = step.inputs[0].value.dtype();
  return {step.inputs.size(), step.outputs.size(), toConvert(step.inputs, dtype),
          toConvert(step.outputs, dtype)};
}

bool widensItsRight(const plan::Step& step) { return step.nodes[0]->is(ops::kMatmul); }

}  // namespace

int64_t extentOf(Value value, const ops::Layout& layout) {
  int64_t extent = 1;
  for (int64_t axis = 0; axis < value.rank(); ++axis)
    extent += (value.dim(axis).get() - 1) * layout.strides[axis];
  return extent;
}

Kernel widened(Kernel kernel, const plan::Step& step) {
  kernels::Conversions conversions = conversionsOf(step);
  if (widensItsRight(step)) conversions.inputs.erase(conversions.inputs.begin() + 1);
  return kernels::throughFloat32(std::move(kernel), conversions);
}

kernels::Prepacked widened(kernels::Prepacked prepacked, const plan::Step& step) {
  kernels::Conversions conversions = conversionsOf(step);
  const kernels::Converted operand = conversions.inputs[1];
  conversions.inputs.erase(conversions.inputs.begin() + 1);
  if (!widensItsRight(step)) {
    prepacked.pack =
        kernels::throughFloat32(prepacked.pack, {1, 1, {{0, operand.dtype, operand.count}}});
  }
  prepacked.kernel = kernels::throughFloat32(prepacked.kernel, conversions);
  return prepacked;
}

}  // namespace regrad::backends
