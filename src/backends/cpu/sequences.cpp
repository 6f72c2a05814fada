// The tuned kernels of attention and recurrence.

#include "backends/cpu/operands.hpp"
#include "kernels/attention.hpp"
#include "kernels/cached_attention.hpp"
#include "kernels/recurrence.hpp"
#include "ops/attention.hpp"
#include "ops/cache.hpp"
#include "ops/ops.hpp"
#include "ops/recurrence.hpp"

namespace regrad::backends {
namespace {

using namespace ops;
using plan::Step;

/// Unlike a product, these would round more than their operands, so a file's bfloat16 is not
/// enough.
bool roundsWithin(const Node& node) { return node.has(kMayRound) && usesBfloat16(node); }

template <auto make>
Kernel attending(const Step& step, int threads) {
  const Node& node = *step.nodes[0];
  const Ints &q = node.input(0).sizes(), &v = node.input(2).sizes();
  kernels::AttentionShape shape{q[0],
                                q[2],
                                q[1],
                                v[1],
                                q[3],
                                v[3],
                                {},
                                node.real("scale"),
                                Void{node.integer("safe")} != Void::none,
                                Void{node.integer("safe")} == Void::anyNan,
                                q[2] / v[2]};
  shape.dtype = realOf(node);
  shape.bfloat16 = roundsWithin(node);
  for (const plan::Placed& input : step.inputs) {
    if (input.value.rank() != 4) continue;
    Ints& strides = shape.strides.emplace_back(input.layout.strides);
    for (int64_t axis = 0; axis < 4; ++axis) {
      if (input.value.dim(axis) == 1) strides[axis] = 0;
    }
  }
  if (node.has("cuts")) {
    shape.cuts = node.integer("cuts");
    shape.cutStrides = shape.strides.back();
  }
  if (node.has("stream")) {
    shape.draws = kernels::AttentionDraws{static_cast<uint32_t>(node.integer("stream")),
                                          broadcastStrides(sizesOf(node.dims()))};
  }
  for (size_t i = 0; i < step.outputs.size(); ++i) shape.wanted.at(i) = step.outputs[i].used;
  return make(shape, threads);
}

bool drawsForEachKey(const Node& node) {
  return isFilledFloat32(node) && node.dims()[3] == node.input(1).dim(1);
}

bool readsAttention(const Node& node, size_t input, const Layout& layout) {
  if (node.input(input).rank() != 4) return false;
  return layout.strides[3] == 1 || (input == 3 && layout.strides[3] == 0 && !node.has("cuts"));
}

Kernel attendingToCache(const Step& step, int threads) {
  using kernels::CachedAttentionShape;
  static_assert(CachedAttentionShape::kBlock == kCacheBlock);
  const Node& node = *step.nodes[0];
  const auto stride = [&](size_t input, int64_t axis) {
    return node.input(input).dim(axis) == 1 ? 0 : step.inputs[input].layout.strides[axis];
  };
  const auto strides = [&](size_t input) {
    return CachedAttentionShape::Strides{stride(input, 0), stride(input, 1)};
  };
  const Ints &q = node.input(0).sizes(), &v = node.input(2).sizes();
  return kernels::cachedAttention({q[0],
                                   v[0],
                                   q[1],
                                   v[1],
                                   q[2],
                                   v[2],
                                   node.input(6).sizes()[2],
                                   node.input(3).dtype() == DType::float16,
                                   static_cast<float>(node.real("scale")),
                                   strides(0),
                                   strides(1),
                                   strides(2),
                                   {stride(6, 1), stride(6, 0)}},
                                  threads);
}

kernels::RecurrenceShape recurrenceShape(const Node& node, Value states) {
  const Ints& sizes = states.sizes();
  return {sizes[0],     sizes[1],          sizes[2], isLstm(node), node.integer("reversed") != 0,
          realOf(node), roundsWithin(node)};
}

Kernel recurring(const Step& step, int threads) {
  const Node& node = *step.nodes[0];
  return kernels::recurrence(recurrenceShape(node, node.output()), threads);
}

std::optional<kernels::Prepacked> prepackRecurrence(const Step& step, int threads) {
  const Node& node = *step.nodes[0];
  return kernels::prepackedRecurrence(recurrenceShape(node, node.output()), threads);
}

bool isZero(const Node& node, size_t input) { return uniformValue(node.input(input)) == 0.0; }

Kernel recurringBack(const Step& step, int threads) {
  const Node& node = *step.nodes[0];
  return kernels::recurrenceGrad(recurrenceShape(node, node.input(0)), !isZero(node, 1), threads);
}

}  // namespace

std::vector<Tuned> sequenceKernels() {
  return {
      {.op = &kAttention, .make = attending<kernels::attention>, .reads = readsAttention},
      {.op = &kAttentionGrad, .make = attending<kernels::attentionGrad>, .reads = readsAttention},
      {.op = &kDropoutAttention,
       .make = attending<kernels::attention>,
       .takes = drawsForEachKey,
       .reads = readsAttention},
      {.op = &kDropoutAttentionGrad,
       .make = attending<kernels::attentionGrad>,
       .takes = drawsForEachKey,
       .reads = readsAttention},
      {.op = &kCachedAttention,
       .make = attendingToCache,
       .takes = isFilledFloat32,
       .reads = [](const Node&, size_t i,
                   const Layout& at) { return (i < 3 || i == 6) && at.strides[2] == 1; }},
      {.op = &kRecurrence,
       .make = recurring,
       .overwrites = [](size_t output, size_t input) { return output == 2 && input == 0; },
       .prepack = prepackRecurrence},
      {.op = &kRecurrenceGrad,
       .make = recurringBack,
       .takes = [](const Node& node) { return isFilledFloat(node) && isZero(node, 2); },
       .reads = [](const Node& node, size_t i,
                   const Layout&) { return (i == 1 || i == 2) && isZero(node, i); },
       .overwrites = [](size_t output, size_t input) { return output == 0 && input == 4; },
       .looksAtContents = true},
  };
}

}  // namespace regrad::backends
