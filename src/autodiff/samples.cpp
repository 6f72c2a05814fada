#include "autodiff/samples.hpp"

#include "ops/attention.hpp"
#include "ops/interpolation.hpp"
#include "ops/ops.hpp"
#include "ops/quantized.hpp"
#include "ops/recurrence.hpp"
#include "ops/routed.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;

/// The axis along which the samples lie, in each input and result.
struct SampleAxes {
  const Primitive* op;
  std::array<int, 8> inputs;
  std::array<int, 3> results;
};

constexpr SampleAxes kSampleAxes[] = {
    {&kAttention, {}, {}},
    {&kAttentionGrad, {}, {}},
    {&kRecurrence, {1, kReadWhole, kReadWhole, 0, 0}, {1, 1, 1}},
    {&kRecurrenceGrad, {1, 1, 1, kReadWhole, 1, 1, 1, 0}, {1, 0, 1}},
};

bool isAmong(const Node& node, std::initializer_list<const Primitive*> list) {
  return std::ranges::count(list, &node.op()) > 0;
}

/// `axis` for the first `count` inputs, unless they stretch along it.
Ints alongOwnAxis(const Node& node, int64_t axis, size_t count = SIZE_MAX) {
  Ints axes;
  for (const Value x : node.inputs()) {
    const bool isCut = axes.size() < count && x.rank() > axis && x.dim(axis) != 1;
    axes.push_back(isCut ? axis : kReadWhole);
  }
  return axes;
}

Ints ofSequences(const SampleAxes& axes, Value result, int64_t axis) {
  const Node& node = result.node();
  const bool isAttention = isAmong(node, {&kAttention, &kAttentionGrad});
  if (axis != axes.results.at(result.index())) {
    if (!isAttention) failMixing(node);
    return {};
  }
  if (isAttention) return alongOwnAxis(node, 0);
  return {axes.inputs.begin(), axes.inputs.begin() + std::ssize(node.inputs())};
}

Ints ofProduct(const Node& node, int64_t axis) {
  const int64_t last = node.output().rank() - 1, rankOfB = node.input(1).rank();
  if (axis == last) return {kReadWhole, rankOfB - 1};
  return {axis, rankOfB > 2 && axis < last - 1 ? axis : kReadWhole};
}

/// For a slice, a pad or a subsample.
Ints ofBox(const Node& node, int64_t axis) {
  const bool mayBeWhole = node.ints("steps")[axis] == 1 &&
                          node.shape()[axis].isStatic() == node.input(0).dim(axis).isStatic();
  return mayBeWhole ? Ints{axis} : Ints();
}

}  // namespace

void failMixing(const Node& node) {
  throw NodeError(node.origin(),
                  Error("the samples are not independent: it computes each from the others, as "
                        "batch statistics do unless they are frozen, so none has a derivative of "
                        "its own"));
}

Ints axesRead(Value result, int64_t axis) {
  const Node& node = result.node();
  const bool isLast = axis == result.rank() - 1;
  const auto unlessMixed = [&](bool mixes, size_t count = SIZE_MAX) {
    if (mixes && isFloat(result.dtype())) failMixing(node);
    return mixes ? Ints() : alongOwnAxis(node, axis, count);
  };
  if (node.op().scalar ||
      isAmong(node, {&kBroadcast, &kSumTo, &kSum, &kProduct, &kMax, &kMin, &kArgMax, &kMoments,
                     &kTag, &kCheck, &kExpectShape, &kStopGradient, &kStraightThrough})) {
    return alongOwnAxis(node, axis);
  }
  if (isAmong(node, {&kSoftmax, &kSoftmaxGrad, &kLogSoftmax, &kMaskedSoftmax, &kCrossEntropy,
                     &kCrossEntropyGrad, &kNormalize, &kNormalizeGrad})) {
    return unlessMixed(isLast);
  }
  if (isAmong(node, {&kCumSum, &kArgSort})) return unlessMixed(axis == node.integer("axis"));
  if (isAmong(node, {&kInterpolate, &kInterpolateGrad}))
    return unlessMixed(axis == node.integer("axis"), 1);
  if (isAmong(node, {&kMaxPool, &kMaxPoolGrad, &kSumPool, &kSumPoolGrad}))
    return unlessMixed(axis > 0 && !isLast);
  if (isAmong(node, {&kConv, &kConvInputGrad}) && !isLast) return unlessMixed(axis > 0, 1);
  if (node.is(kPackedMatmul) && !isLast) return alongOwnAxis(node, axis, 1);
  if (node.is(kRoutedMatmul) && !isLast) return alongOwnAxis(node, axis, 2);
  if (node.is(kMatmul)) return ofProduct(node, axis);
  if (node.is(kTranspose)) return {node.ints("perm")[axis]};
  if (isAmong(node, {&kSlice, &kPad, &kSubsample})) return ofBox(node, axis);
  if (isAmong(node, {&kConcat, &kGather, &kScatter}) && axis != node.integer("axis"))
    return alongOwnAxis(node, axis);
  if (node.is(kGather)) return {kReadWhole, axis};
  const auto* axes = std::ranges::find(kSampleAxes, &node.op(), &SampleAxes::op);
  return axes != std::end(kSampleAxes) ? ofSequences(*axes, result, axis) : Ints();
}

Values batchAsSamples(const Node& node, const Batch& batch) {
  const auto* axes = std::ranges::find(kSampleAxes, &node.op(), &SampleAxes::op);
  if (axes == std::end(kSampleAxes)) return {};
  const Dim samples = node.input(0).dim(axes->inputs[0]);
  const Lifted lifted(node, batch, false);
  Values inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int axis = axes->inputs.at(i);
    if (axis == kReadWhole && batch.members[i]) return {};
    const bool isMask = i == 3 && (node.is(kAttention) || node.is(kAttentionGrad));
    if (axis == kReadWhole || (isMask && !batch.members[i] && inputs[i].dim(0) == 1)) continue;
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
