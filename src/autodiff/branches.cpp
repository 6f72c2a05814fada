#include "autodiff/branches.hpp"

#include <cmath>

#include "ops/attention.hpp"
#include "ops/ops.hpp"
#include "ops/scalar_table.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;
using S = Scalar;

/// A long chain of selects keeps the masks of its nearest few.
constexpr size_t kMostMasks = 8;

bool isOneOf(const Node& node, std::initializer_list<Scalar> functions) {
  return node.op().scalar && std::ranges::count(functions, *node.op().scalar) > 0;
}

bool isSoftmax(const Node& node) { return node.is(kSoftmax) || node.is(kMaskedSoftmax); }

bool hasSingularity(const Node& node) {
  if (node.op().scalar == S::div) return node.input(1).node().source() == Node::Source::data;
  if (node.op().scalar == S::pow) {
    const double exponent = uniformValue(node.input(1)).value_or(0);
    return exponent < 1 || exponent != std::floor(exponent);
  }
  return isSoftmax(node) ||
         isOneOf(node, {S::sqrt, S::log, S::log1p, S::asin, S::acos, S::acosh, S::atanh, S::atan2});
}

/// Whether each element of `input` goes into one of the result, as far as static sizes show.
bool mapsOneToOne(Value input, const Node& node) {
  const auto alike = [](Dim a, Dim b) { return (a == 1) == (b == 1); };
  return node.is(kTranspose) || node.is(kReshape) ||
         (node.op().scalar && std::ranges::equal(input.shape(), node.shape(), alike));
}

/// Where `node` passes over its input `i`; absent for an op that always reads it.
Value passedOver(const Node& node, size_t i) {
  if (node.op().scalar == S::select) return i == 1 ? ~node.input(0) : node.input(0);
  if (node.op().scalar == S::max) return node.input(i) < node.input(1 - i);
  if (node.op().scalar == S::min) return node.input(i) > node.input(1 - i);
  if (node.op().scalar != S::clamp || i > 0) return {};
  return (node.input(0) < node.input(1)) | (node.input(0) > node.input(2));
}

/// `mask`, which stretches to the shape of a result, for an operand of `shape`: true where it is
/// for all the elements that read one of the operand.
Value forOperand(Value mask, const Shape& shape) {
  const auto fits = [](Dim own, Dim size) { return own == 1 || own == size; };
  if (std::ranges::equal(mask.shape(), shape, fits)) return mask;
  Shape common = mask.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    common[axis] = ifEqual(common[axis], 1, 1, shape[axis]);
  return equal(sumTo(cast(~mask, DType::float32), common), 0);
}

}  // namespace

void UntakenBranches::survey(const Node& node) {
  const auto spoils = [&](Value input) {
    return mayBeSingular(input) && mapsOneToOne(input, node);
  };
  if (hasSingularity(node) || std::ranges::any_of(node.inputs(), spoils))
    singular_.insert(node.output());
}

Values UntakenBranches::masksFor(const Node& node, size_t i) const {
  const Value input = node.input(i);
  if (!mayBeSingular(input) || !mapsOneToOne(input, node)) return {};
  Values masks = masksOf(node.output());
  if (const Value own = passedOver(node, i)) masks.push_back(own);
  if (masks.size() > kMostMasks) masks.erase(masks.begin(), masks.begin() + 1);
  for (Value& mask : masks) {
    if (mask.rank() == 0) continue;
    if (node.is(kTranspose)) {
      mask = transpose(mask, inverse(node.ints("perm")));
    } else if (node.is(kReshape)) {
      mask = reshape(broadcast(mask, node.shape()), input.shape());
    } else {
      mask = forOperand(mask, input.shape());
    }
  }
  return masks;
}

void UntakenBranches::receive(Value value, const Values& masks) {
  if (!mayBeSingular(value)) return;
  const auto [known, isFirst] = masks_.try_emplace(value, masks);
  if (isFirst) return;
  const auto isLost = [&](Value mask) { return std::ranges::count(masks, mask) == 0; };
  known->second.eraseIf(isLost);
}

const Values& UntakenBranches::masksOf(Value value) const {
  static const Values none;
  const auto found = masks_.find(value);
  return found != masks_.end() ? found->second : none;
}

std::optional<Values> UntakenBranches::gradients(const Node& node, Value g) const {
  const Values& masks = masksOf(node.output());
  if (masks.empty()) return std::nullopt;
  const Value y = node.output();
  // A row of a softmax is NaN throughout or nowhere. Other masks, as of dropout, leave it be.
  if (isSoftmax(node)) {
    const auto testsForNan = [](Value mask) {
      while (!isScalar(mask, S::isNan) && mask.node().inputs().size() == 1) mask = mask.operand(0);
      return isScalar(mask, S::isNan);
    };
    const auto mask = std::ranges::find_if(masks, testsForNan);
    if (mask == masks.end()) return std::nullopt;
    const Value isVoid = *mask == isNan(y) ? *mask : *mask & isNan(y);
    const Value gradient = make(kSoftmaxGrad, {g, select(isVoid, 0, y)});
    Values all;
    for (const Value input : node.inputs()) all.push_back(sumTo(gradient, input.shape()));
    return all;
  }
  if (!node.op().scalar ||
      isOneOf(node, {S::cast, S::neg, S::add, S::sub, S::select, S::min, S::max, S::clamp})) {
    return std::nullopt;
  }
  Value masked = masks[0];
  for (const Value mask : std::span(masks).subspan(1)) masked = masked | mask;
  Values operands = node.inputs();
  for (Value& operand : operands) {
    if (operand.node().source() != Node::Source::data) continue;
    if (hasSingularity(node) || mayBeSingular(operand))
      operand = select(masked, node.op().scalar == S::acosh ? 2 : 0.5, operand);
  }
  const Node& tamed = applyLike(node, operands).node();
  Values all = scalarTable()[static_cast<size_t>(*node.op().scalar)].gradient.rule(tamed, {g});
  for (size_t i = 0; i < all.size(); ++i) all[i] = sumTo(all[i], node.input(i).shape());
  return all;
}

}  // namespace regrad::autodiff
