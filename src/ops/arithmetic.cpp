#include "ops/arithmetic.hpp"

#include "ops/attention.hpp"
#include "ops/chunked.hpp"
#include "ops/integer_products.hpp"
#include "ops/ops.hpp"
#include "ops/quantized.hpp"
#include "ops/recurrence.hpp"
#include "ops/rounded_products.hpp"
#include "ops/routed.hpp"
#include "ops/scan.hpp"
#include "ops/tiled_attention.hpp"

namespace regrad::ops {

double multiplyAddsOf(const Node& node) {
  const auto count = [](Value x) { return static_cast<double>(product(x.sizes())); };
  const auto last = [](Value x) { return static_cast<double>(x.dim(-1).get()); };
  if (node.is(kMatmul) || node.is(kByteMatmul) || node.is(kPackedMatmul) ||
      node.is(kRoundedMatmul) || node.is(kRoutedMatmul)) {
    return count(node.output()) * last(node.input(0));
  }
  if (node.is(kConv) || node.is(kConvInputGrad) || node.is(kConvFilterGrad)) {
    const ConvShape shape = convShapeOf(node);
    const int64_t depth = product(shape.window.taps) * (shape.inChannels / shape.groups);
    return static_cast<double>(shape.batch * product(shape.window.output) * shape.outChannels) *
           static_cast<double>(depth);
  }
  if (node.is(kByteConv) && last(node.output()) > 0)
    return count(node.output()) * count(node.input(1)) / last(node.output());
  const bool attends =
      node.is(kAttention) || node.is(kDropoutAttention) || node.is(kTiledAttention);
  if (attends || node.is(kAttentionGrad) || node.is(kDropoutAttentionGrad) ||
      node.is(kTiledAttentionGrad)) {
    const Value q = node.input(0), v = node.input(2);
    const double scores = count(q) / last(q) * static_cast<double>(v.dim(1).get());
    return scores * (last(q) + last(v)) * (attends ? 1 : 2);
  }
  if (node.is(kInChunks)) return count(node.input(0)) * rowFunctionOf(node).multiplyAdds;
  if (node.is(kScan)) {
    double trip = 0;
    for (const Node* inner : nodesBehind(bodyOf(node).results)) trip += multiplyAddsOf(*inner);
    return trip * (bodyOf(node).options.stops ? 1 : static_cast<double>(tripsOf(node).get()));
  }
  if (node.is(kRoutedOuter)) return count(node.input(0)) * last(node.input(2));
  if (node.is(kRecurrence)) return count(node.input(0)) * last(node.output());
  if (node.is(kRecurrenceGrad)) return count(node.output()) * last(node.input(0));
  return 0;
}

}  // namespace regrad::ops
