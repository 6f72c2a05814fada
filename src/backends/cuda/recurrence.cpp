#include "backends/cuda/recurrence.hpp"

#include "backends/cuda/passes.hpp"
#include "ops/ops.hpp"
#include "ops/recurrence.hpp"

namespace regrad::backends::cuda {
namespace {

/// [times, batch, hidden]
const Ints& statesOf(const Node& node) {
  return (node.is(ops::kRecurrence) ? node.output(0) : node.input(0)).sizes();
}

/// Copies a matrix as device/recurrence.cuh wants it, and gives its two arguments.
std::array<Argument, 2> addSlices(Work& work, const Array& matrix) {
  const int64_t packs = ceilDiv(matrix.sizes[1], kPack);
  const int64_t share = roundUp(ceilDiv(matrix.sizes[0], kBlock / packs), kPack);
  const int64_t slices = ceilDiv(matrix.sizes[0], share);
  const Array padded = work.scratch(DType::float32, {slices * share, packs * kPack});
  if (padded.sizes != matrix.sizes) addFill(work, padded, 0);
  const Array part(padded.dtype, padded.at, matrix.sizes, padded.strides);
  addPass(
      work,
      {.name = "widen", .shape = part.sizes, .inputs = {matrix}, .stores = {{part, "wide(x0)"}}});
  return {Argument::reading(padded), {"Slices", {slices, share, packs}}};
}

}  // namespace

bool hasRecurrenceKernel(const Node& node) {
  constexpr int64_t kBlocksAtOnce = 128;
  const Ints& states = statesOf(node);
  const int64_t hidden = states[2], waves = ceilDiv(states[1], kBlocksAtOnce);
  return node.output(0).dtype() != DType::float64 && product(states) > 0 && hidden <= kBlock &&
         waves * hidden * hidden <= 2 * kBlock * kBlock;
}

bool ignoresInput(const Node& node, size_t input, const ops::Layout& /*layout*/) {
  return node.is(ops::kRecurrenceGrad) && (input == 1 || input == 2) &&
         ops::uniformValue(node.input(input)) == 0;
}

void addRecurrence(Work& work, const plan::Step& step) {
  const Node& node = *step.nodes[0];
  const bool isForward = node.is(ops::kRecurrence), isLstm = ops::isLstm(node);
  std::vector<Argument> arguments = operandsOf(step, {});
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (ignoresInput(node, i, {})) arguments[i].addresses.clear();
  }
  // The two kinds take the same arguments, so the one that lacks an operand gets another twice.
  if (isForward && !isLstm)
    arguments.insert(arguments.begin() + 3, Argument::reading(step.inputs[3]));
  if (!isForward && isLstm) arguments.push_back(Argument::writing(step.outputs[0]));
  const int64_t place = isForward ? 1 : 3;
  arguments.erase(arguments.begin() + place);
  const Array weights = step.inputs[place];
  std::ranges::copy(addSlices(work, isForward ? weights.transposed() : weights),
                    std::back_inserter(arguments));
  const Ints& states = statesOf(node);
  arguments.emplace_back("Sequence",
                         Ints{states[0], states[1], states[2], node.integer("reversed")});
  work.call(fmt::format("{}<{}>", node.op().name, node.integer("gates")), "recurrence",
            std::move(arguments), states[1] * kBlock);
}

}  // namespace regrad::backends::cuda
