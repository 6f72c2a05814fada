#include "generate/joined_masks.hpp"

#include "patterns/match.hpp"

namespace regrad::generate {
namespace {

using namespace ops;

/// A score this low has no weight, whether the number replaces it or is added to it.
constexpr double kWeightless = -1e4;

bool isScaledProduct(Value x) {
  while ((isScalar(x, Scalar::mul) || isScalar(x, Scalar::div)) && uniformValue(x.operand(1)))
    x = x.operand(0);
  return x.is(kMatmul);
}

/// The product that `scores` are made from. `masks` gets what is to be added to it.
Value productBehind(Value scores, Values& masks, int depth) {
  // A mask of zeros leaves this, to a shape that is equal but not known to be.
  while (scores.is(kBroadcast) && scores.operand(0).dim(-1) != 1) scores = scores.operand(0);
  if (isScaledProduct(scores)) return scores;
  const bool fills = isScalar(scores, Scalar::select);
  if (depth == 0 || (!fills && !isScalar(scores, Scalar::add))) return {};
  for (const size_t side : {0, 1}) {
    const Value rest = scores.operand((fills ? 1 : 0) + side),
                other = scores.operand((fills ? 2 : 1) - side);
    if (fills && !(uniformValue(other).value_or(0) <= kWeightless)) continue;
    const Value product = productBehind(rest, masks, depth - 1);
    if (!product) continue;
    masks.push_back(!fills      ? other
                    : side == 0 ? select(scores.operand(0), 0, other)
                                : select(scores.operand(0), other, 0));
    return product;
  }
  return {};
}

Replacement joinMasks(const Node& node) {
  constexpr int kMostMasks = 3;
  Values masks;
  const Value product =
      node.is(kSoftmax) ? productBehind(node.input(0), masks, kMostMasks) : Value();
  const Value scores = product ? node.input(0) : Value();
  if (scores == product || (masks.size() == 1 && isScalar(scores, Scalar::add) &&
                            std::ranges::count(scores.node().inputs(), product) > 0)) {
    return std::nullopt;
  }
  for (size_t i = 1; i < masks.size(); ++i) masks[0] = masks[0] + masks[i];
  return broadcast(softmax(masks.empty() ? product : product + masks[0], -1), node.shape());
}

}  // namespace

Values withMasksJoined(const Values& results) {
  return Rewriter(results[0].graph(), joinMasks)(results);
}

}  // namespace regrad::generate
