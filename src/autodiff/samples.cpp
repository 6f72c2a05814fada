#include "autodiff/samples.hpp"

#include "ops/attention.hpp"
#include "ops/movement.hpp"
#include "ops/recurrence.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;

constexpr int kWeight = -1;

/// The axis along which the samples lie, in each input and result.
struct SampleAxes {
  const Primitive* op;
  std::array<int, 8> inputs;
  std::array<int, 3> results;
};

constexpr SampleAxes kSampleAxes[] = {
    {&kAttention, {}, {}},
    {&kAttentionGrad, {}, {}},
    {&kRecurrence, {1, kWeight, kWeight, 0, 0}, {1, 1, 1}},
    {&kRecurrenceGrad, {1, 1, 1, kWeight, 1, 1, 1, 0}, {1, 0, 1}},
};

}  // namespace

Values batchAsSamples(const Node& node, const Batch& batch) {
  const auto* axes = std::ranges::find(kSampleAxes, &node.op(), &SampleAxes::op);
  if (axes == std::end(kSampleAxes)) return {};
  const Dim samples = node.input(0).dim(axes->inputs[0]);
  const Lifted lifted(node, batch, false);
  Values inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int axis = axes->inputs.at(i);
    if (axis == kWeight && batch.members[i]) return {};
    const bool isMask = i == 3 && (node.is(kAttention) || node.is(kAttentionGrad));
    if (axis == kWeight || (isMask && !batch.members[i] && inputs[i].dim(0) == 1)) continue;
    Shape own = inputs[i].shape();
    own[axis] = samples;
    const Value members = own == inputs[i].shape() && batch.members[i]
                              ? batch.members[i]
                              : broadcast(lifted.input(i), lifted.shape(own));
    inputs[i] = foldInto(members, batch.size, own, axis);
  }
  Values results = node.graph().add(node.op(), inputs, node.attributes());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = unfoldFrom(results[i], batch.size, node.types()[i].shape, axes->results.at(i));
  }
  return results;
}

}  // namespace regrad::autodiff
