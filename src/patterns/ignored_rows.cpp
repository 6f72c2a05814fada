#include "patterns/ignored_rows.hpp"

#include <ranges>

#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// The rows where `x` is true.
RowMask maskOf(Value x) {
  RowMask mask{x, true};
  while (mask.condition.is(kReshape) || isScalar(mask.condition, Scalar::bitNot))
    mask = {mask.condition.operand(0), mask.condition.is(kReshape) == mask.truth};
  return mask;
}

/// A loss puts a valid label in the place of each that it ignores.
std::optional<RowMask> replacedLabels(Value labels) {
  while (labels.is(kReshape) || labels.is(kCheck)) labels = labels.operand(0);
  if (!isScalar(labels, Scalar::select) || labels.operand(0).shape() != labels.shape())
    return std::nullopt;
  const RowMask mask = maskOf(labels.operand(0));
  if (uniformValue(labels.operand(1))) return mask;
  if (uniformValue(labels.operand(2))) return RowMask{mask.condition, !mask.truth};
  return std::nullopt;
}

/// What is known of tensors in the rows of a mask.
class MaskedRows {
 public:
  MaskedRows(const RowMask& mask, const LogitRegion& region, const Readers& readers)
      : mask_(mask), region_(region), readers_(readers) {
    for (const Node* node : readers.nodes) isZero_[node->output()] = makesZeros(*node);
    for (const Node* node : readers.nodes | std::views::reverse)
      isUnread_[node->output()] = findsNoReader(node->output());
  }

  bool isZero(Value x) const { return isZero_.of(x); }
  /// By any node outside the region.
  bool isUnread(Value x) const { return isUnread_.of(x); }

 private:
  /// The operand that `node` gives in those rows, if it selects by the mask.
  Value chosenBy(const Node& node) const {
    if (node.op().scalar != Scalar::select || node.input(0).shape() != node.shape()) return {};
    const RowMask own = maskOf(node.input(0));
    if (own.condition != mask_.condition) return {};
    return node.input(own.truth == mask_.truth ? 1 : 2);
  }

  // Outside the region, only tensors of one element a row are followed. A stretched operand of one
  // has fewer, so that nothing is known of it.
  bool makesZeros(const Node& node) const {
    const Value y = node.output();
    if (node.is(kConstant)) return y.count() == 1 && isNumber(y, 0);
    const RowUse* use = region_.useOf(y);
    if (use == nullptr && y.count() != region_.rows()) return false;
    if (y.dtype() == DType::boolean) return maskOf(y) == RowMask{mask_.condition, !mask_.truth};
    const auto zero = [&](size_t i) {
      const bool isShared = use != nullptr && !use->operands[i].isCut;
      return isZero(node.input(i)) && (!isShared || node.input(i).count() == 1);
    };
    if (use != nullptr && use->totals()) {
      return std::ranges::any_of(use->operands, [&](const auto& at) { return isZero(at.value); });
    }
    if (use != nullptr && (use->kind == RowUse::Kind::product || node.is(kSum) ||
                           node.is(kCrossEntropyGrad) || node.is(kSoftmaxGrad))) {
      return zero(0);
    }
    if (node.is(kReshape) || node.is(kBroadcast)) return zero(0);
    if (const Value chosen = chosenBy(node)) return zero(chosen == node.input(1) ? 1 : 2);
    using enum Scalar;
    const std::optional<Scalar> function = node.op().scalar;
    if (function == cast || function == neg || function == div) return zero(0);
    if (function == mul) return zero(0) || zero(1);
    if (function == add || function == sub) return zero(0) && zero(1);
    return function == select && zero(1) && zero(2);
  }

  bool findsNoReader(Value x) const {
    if (x.count() != region_.rows() || readers_.isResult.of(x)) return false;
    return std::ranges::all_of(readers_.of.of(x), [&](const Node* reader) {
      const Value y = reader->output();
      if (region_.useOf(y) != nullptr && region_.useOf(x) != nullptr) return true;
      if (y.count() != x.count() || region_.useOf(y) != nullptr) return false;
      const Value chosen = chosenBy(*reader);
      if (chosen && chosen != x && reader->input(0) != x) return true;
      return (reader->op().scalar || reader->is(kReshape)) && isUnread(y);
    });
  }

  RowMask mask_;
  const LogitRegion& region_;
  const Readers& readers_;
  ValueMap<bool> isZero_, isUnread_;
};

}  // namespace

std::optional<RowMask> ignoredRows(const LogitRegion& region, const Readers& readers) {
  const std::optional<RowMask> mask = replacedLabels(labelsIn(region.loss()));
  if (!mask) return std::nullopt;
  const MaskedRows rows(*mask, region, readers);
  const auto isSpared = [&](Value y) {
    return rows.isZero(y) || (!region.useOf(y)->totals() && rows.isUnread(y));
  };
  return std::ranges::all_of(region.outputs(), isSpared) ? mask : std::nullopt;
}

}  // namespace regrad::rewrites
