#include "backends/cpu/fused.hpp"

#include <unordered_map>

#include "kernels/tile_program.hpp"
#include "ops/ops.hpp"

namespace regrad::backends {
namespace {

/// The strides of an operand over the whole domain.
Ints stretchedStrides(const plan::Placed& input, size_t rank) {
  Ints strides(rank, 0);
  for (int64_t axis = 0; axis < input.value.rank(); ++axis) {
    if (input.value.dim(axis) != 1) strides[axis] = input.layout.strides[axis];
  }
  return strides;
}

}  // namespace

bool isFusible(const Node& node) {
  if (node.is(ops::kSum)) return node.dtype() == DType::float32;
  if (!node.op().scalar) return false;
  const auto isFloat32 = [](Value value) { return value.dtype() == DType::float32; };
  const auto fits = [&](Value value) {
    return isFloat32(value) || value.dtype() == DType::boolean;
  };
  if (!fits(node.output()) || !std::ranges::all_of(node.inputs(), fits)) return false;
  // A bool is 0 or 1 in a tile, and arithmetic would not keep it so.
  using enum Scalar;
  const Scalar function = *node.op().scalar;
  return isFloat32(node.inputs().back()) || function == cast || function == select ||
         function == equal || function == bitNot || function == bitAnd || function == bitOr ||
         function == bitXor;
}

Kernel fusedKernel(const plan::Step& step, int threads) {
  const Node& last = *step.nodes.back();
  kernels::TileProgram program;
  program.shape = (last.is(ops::kSum) ? last.input(0) : last.output()).sizes();

  std::unordered_map<Value, int> numbers;
  int next = 0;
  for (const plan::Placed& input : step.inputs) {
    numbers[input.value] = next++;
    program.inputs.push_back({input.value.dtype(), stretchedStrides(input, program.shape.size())});
  }
  for (const Node* node : step.nodes) {
    for (const Value input : node->inputs()) {
      if (!plan::isLiteral(input) || numbers.contains(input)) continue;
      numbers[input] = next++;
      program.constants.push_back(input.constant()->item<float>());
    }
  }
  for (const Node* node : step.nodes) {
    if (node->is(ops::kSum) ||
        (node->op().scalar == Scalar::cast && node->dtype() == DType::float32)) {
      numbers[node->output()] = numbers.at(node->input(0));
      continue;
    }
    kernels::TileProgram::Instruction instruction{*node->op().scalar, {}};
    for (size_t i = 0; i < node->inputs().size(); ++i)
      instruction.operands[i] = numbers.at(node->input(i));
    program.instructions.push_back(instruction);
    numbers[node->output()] = next++;
  }
  for (const plan::Placed& output : step.outputs) {
    const Value value = output.value;
    program.outputs.push_back({numbers.at(value), value.dtype(),
                               value.is(ops::kSum) ? value.node().ints("axes") : Ints()});
  }
  return kernels::tileProgram(program, threads);
}

}  // namespace regrad::backends
