#include "backends/cpu/fused.hpp"

#include "kernels/convert.hpp"
#include "kernels/real.hpp"
#include "kernels/tile_program.hpp"
#include "ops/ops.hpp"
#include "plan/fusion.hpp"

namespace regrad::backends {
Ints stretchedStrides(const plan::Placed& input, size_t rank) {
  Ints strides(rank, 0);
  for (int64_t axis = 0; axis < input.value.rank(); ++axis) {
    if (input.value.dim(axis) != 1) strides[axis] = input.layout.strides[axis];
  }
  return strides;
}

namespace {

/// Whether a tile holds every value of this type, and can round to it and store it.
bool isTileType(DType t) {
  return t == DType::float32 || t == DType::boolean || t == DType::int8 || t == DType::uint8 ||
         isHalf(t);
}

/// Loading an int32 rounds it as the cast to float32 does, and one that is cast from a tile's value
/// is exact. A tile of float64 meets no other type but bool.
bool isFusibleCast(DType from, DType to) {
  if (from == DType::float64) return to == DType::boolean;
  if (from == DType::boolean && to == DType::float64) return true;
  if (from == DType::int32) return to == DType::float32;
  return (isTileType(from) || isNarrow(from)) && (isTileType(to) || to == DType::int32);
}

/// Whether what a tile computes for `node` may be no value of its own type.
bool needsRounding(const Node& node) {
  using enum Scalar;
  const Scalar function = *node.op().scalar;
  if (node.dtype() == kernels::computedAs(node.dtype())) return false;
  if (function == cast) return node.input(0).dtype() != DType::boolean;
  return isHalf(node.dtype()) && function != neg && function != abs && function != relu &&
         function != min && function != max && function != select && function != clamp;
}

/// Numbers the values of a step as it writes the step's program.
class Translator {
 public:
  explicit Translator(const plan::Step& step) {
    const Node& last = *step.nodes.back();
    program.shape = (last.is(ops::kSum) ? last.input(0) : last.output()).sizes();
    const auto isWide = [](const Node* node) { return plan::touchesFloat64(*node); };
    if (std::ranges::any_of(step.nodes, isWide)) program.real = DType::float64;
    for (const plan::Placed& input : step.inputs) {
      addSource(input.value);
      program.inputs.push_back(
          {input.value.dtype(), stretchedStrides(input, program.shape.size())});
    }
    for (const Node* node : step.nodes) addLiterals(*node);
    for (const Node* node : step.nodes) numbers_.push_back(add(*node));
    for (const plan::Placed& output : step.outputs) addOutput(output.value);
  }

  kernels::TileProgram program;

 private:
  struct Numbered {
    Value value;
    int rounded, unrounded;
  };

  const Numbered* find(Value value) const {
    return std::ranges::find(numbers_, value, &Numbered::value);
  }

  void addSource(Value value) {
    numbers_.push_back({value, next_, next_});
    ++next_;
  }

  void addLiterals(const Node& node) {
    for (const Value input : node.inputs()) {
      if (!plan::isLiteral(input) || find(input) != numbers_.end()) continue;
      addSource(input);
      program.constants.push_back(input.constant()->item<double>());
    }
  }

  int emit(const kernels::TileProgram::Instruction& instruction) {
    program.instructions.push_back(instruction);
    return next_++;
  }

  /// Each result is rounded to its type, so that fusing changes no bit.
  Numbered add(const Node& node) {
    int number = find(node.input(0))->rounded;
    if (node.is(ops::kSum)) return {node.output(), number, number};
    if (node.op().scalar != Scalar::cast) {
      kernels::TileProgram::Instruction instruction{*node.op().scalar, {}};
      for (size_t i = 0; i < node.inputs().size(); ++i)
        instruction.operands[i] = find(node.input(i))->rounded;
      number = emit(instruction);
    }
    const int rounded = needsRounding(node) ? emit({Scalar::cast, {number}, node.dtype()}) : number;
    return {node.output(), rounded, number};
  }

  /// A store rounds by itself.
  void addOutput(Value value) {
    if (value.is(ops::kSum)) {
      program.outputs.push_back({find(value)->rounded, program.real, value.node().ints("axes")});
    } else {
      program.outputs.push_back({find(value)->unrounded, value.dtype(), {}});
    }
  }

  SmallVector<Numbered, 32> numbers_;
  int next_ = 0;
};

}  // namespace

bool isFusible(const Node& node) {
  if (node.is(ops::kSum)) return isFloat(node.dtype());
  if (!node.op().scalar) return false;
  using enum Scalar;
  const Scalar function = *node.op().scalar;
  const DType operands = node.inputs().back().dtype();
  if (function == cast) return isFusibleCast(operands, node.dtype());
  // A bool is 0 or 1 in a tile, and arithmetic would not keep it so.
  return isFloat(operands) || (operands == DType::boolean &&
                               (function == select || function == equal || function == bitNot ||
                                function == bitAnd || function == bitOr || function == bitXor));
}

Kernel fusedKernel(const plan::Step& step, int threads) {
  for (const Node* node : step.nodes) {
    require(isFusible(*node), "the planner fused {} of {}, which tiles cannot hold",
            node->op().name, dtype_name(node->dtype()));
  }
  kernels::Conversions sums{step.inputs.size(), step.outputs.size()};
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Value value = step.outputs[i].value;
    if (value.is(ops::kSum) && isHalf(value.dtype()))
      sums.outputs.push_back({i, value.dtype(), product(value.sizes())});
  }
  return kernels::throughFloat32(kernels::tileProgram(Translator(step).program, threads), sums);
}

}  // namespace regrad::backends
