#include "ops/interpolation.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

// A convolution is lowered between two transposes. Sinking the second through all that follows
// brings it to the next convolution's first, so activations stay channels-last throughout. That
// happens before differentiation, and so the backward pass is channels-last too.

namespace regrad::rewrites {
namespace {

using namespace ops;

int64_t realAxes(Value x) {
  return std::ranges::count_if(x.shape(), [](Dim size) { return size != 1; });
}

/// The real axes of the tensor that `x` is a view of.
int64_t storedAxes(Value x) {
  while (x.is(kTranspose) || x.is(kBroadcast)) x = x.operand(0);
  return realAxes(x);
}

/// Rewrites a node of a transposed tensor as the transpose of the same node of the plain one.
class Sinking {
 public:
  explicit Sinking(Value transposed)
      : lead_(transposed), perm_(transposed.node().ints("perm")), back_(inverse(perm_)) {}

  /// Whether transposing `operand` too costs next to nothing. That transpose may sink in its turn,
  /// which comes to an end because each has fewer stored axes than the one before.
  bool takes(Value operand) const {
    return isLikeLead(operand) || operand.is(kConstant) ||
           (operand.is(kBroadcast) && storedAxes(operand) <= 1) ||
           storedAxes(operand) < storedAxes(lead_);
  }
  bool takesAll(const Values& operands) const {
    return std::ranges::all_of(operands, [&](Value operand) { return takes(operand); });
  }

  Value plain(Value operand) const {
    if (operand.rank() == 0) return operand;
    if (isLikeLead(operand)) return operand.operand(0);
    if (operand.is(kBroadcast)) return broadcast(plain(operand.operand(0)), list(operand.shape()));
    if (realAxes(operand) <= 1 && !operand.is(kTranspose))
      return reshape(operand, list(operand.shape()));
    return transpose(operand, back_);
  }
  Values plain(Values operands) const {
    for (Value& operand : operands) operand = plain(operand);
    return operands;
  }
  template <class List>
  List list(const List& perAxis) const {
    return permuted(perAxis, back_);
  }
  int64_t axis(const Node& node) const { return perm_[node.integer("axis")]; }
  Ints axes(const Node& node) const { return permuted(perm_, node.ints("axes")); }
  Value done(Value result) const { return transpose(result, perm_); }

 private:
  bool isLikeLead(Value operand) const {
    return operand.is(kTranspose) && operand.node().ints("perm") == perm_;
  }

  Value lead_;
  Ints perm_;
  Ints back_;
};

/// The transposed input with the most stored axes.
Value leadingTranspose(const Values& inputs) {
  Value lead;
  for (const Value input : inputs) {
    if (input.is(kTranspose) && (!lead || storedAxes(input) > storedAxes(lead))) lead = input;
  }
  return lead;
}

Replacement sinkTranspose(const Node& node) {
  const Value lead = leadingTranspose(node.inputs());
  if (!lead) return std::nullopt;
  // A transposed constant is no activation, and sinking past it could go back and forth. But a
  // gather would copy it on each run, and so would a cast, which can be folded once it comes first.
  const bool wouldCopy = (node.is(kGather) && lead == node.input(0)) ||
                         (node.op().scalar == Scalar::cast && isFloat(lead.dtype()));
  if (lead.operand(0).is(kConstant) && !wouldCopy) return std::nullopt;
  const Sinking s(lead);
  if (node.is(kInterpolate)) {
    if (lead != node.input(0)) return std::nullopt;
    return s.done(interpolate(s.plain(lead), node.input(1), node.input(2), s.axis(node)));
  }
  if (!s.takesAll(node.inputs())) return std::nullopt;
  const Values in = s.plain(node.inputs());
  if (node.op().scalar) return s.done(applyLike(node, in));
  if (node.is(kConcat)) return s.done(concat(in, s.axis(node)));
  if (node.is(kGather)) return s.done(gather(in[0], in[1], s.axis(node)));
  if (node.is(kBroadcast)) return s.done(broadcast(in[0], s.list(node.shape())));
  if (node.has("axes")) return s.done(reduce(node.op(), in[0], s.axes(node)));
  const Ints steps = s.list(node.ints("steps"));
  if (node.is(kSubsample)) return s.done(subsample(in[0], steps));
  const Shape box = joined(s.list(node.dims(0, 2)), s.list(node.dims(1, 2)));
  return s.done(make(node.op(), in, {{"steps", steps}}, box));
}

Replacement sinkReshape(const Node& node) {
  Values operands = node.inputs();
  const Shape* before = nullptr;
  for (Value& operand : operands) {
    if (operand.rank() == 0) continue;
    if (!operand.is(kReshape) || operand.shape() != node.shape()) return std::nullopt;
    operand = operand.operand(0);
    if (before != nullptr && *before != operand.shape()) return std::nullopt;
    before = &operand.shape();
  }
  if (before == nullptr) return std::nullopt;
  return reshape(applyLike(node, operands), node.shape());
}

Replacement sinkBroadcast(const Node& node) {
  Values operands = node.inputs();
  for (Value& operand : operands) {
    if (operand.is(kBroadcast)) operand = operand.operand(0);
  }
  if (operands == node.inputs()) return std::nullopt;
  return broadcast(applyLike(node, operands), node.shape());
}

// Normalising [N, groups, rest] of a channels-last image would need it copied to channels-first.
// Instead, each channel's statistics are taken in place and combined within its group.
Replacement channelsLastGroupNorm(const Node& node) {
  const Value grouped = node.input(0);
  if (node.integer("centre") == 0 || grouped.rank() != 3 || isHalf(node.dtype())) {
    return std::nullopt;
  }
  const Value image = grouped.is(kReshape) ? grouped.operand(0) : grouped;
  if (!image.is(kTranspose) || image.rank() < 3) return std::nullopt;
  const Value x = image.operand(0);
  const Dim batch = image.dim(0);
  const Dim groups = grouped.dim(1);
  const Dim channels = image.dim(1);
  if (channelsFirst(x) != image || grouped.dim(0) != batch || !isStatic({groups, channels}) ||
      groups == 0 || channels.get() % groups.get() != 0) {
    return std::nullopt;
  }
  const Moments own = moments(x, 1, x.rank() - 1);
  const Shape byGroup = {batch, groups, floorDiv(channels, groups)};
  const Value means = reshape(own.mean, byGroup);
  const Value centre = mean(means, {2});
  const Value variance = mean(reshape(own.variance, byGroup) + square(means - centre), {2});
  const auto perChannel = [&](Value v) { return reshape(broadcast(v, byGroup), own.mean.shape()); };
  const Value y = (x - perChannel(centre)) * perChannel(1 / sqrt(variance + node.real("epsilon")));
  return reshape(channelsFirst(y), node.shape());
}

}  // namespace

std::vector<Pattern> layout() {
  using enum Pattern::Use;
  std::vector<const Primitive*> axisBlind = elementwisePrimitives();
  axisBlind.insert(axisBlind.end(), {&kConcat, &kGather, &kBroadcast, &kSum, &kProduct, &kMax,
                                     &kMin, &kSubsample, &kSlice, &kPad, &kInterpolate});
  return {
      {"SinkBroadcast", byDefault, elementwisePrimitives(), sinkBroadcast,
       "Applies an element-wise function before a broadcast, to fewer elements"},
      {"SinkTranspose", byDefault, axisBlind, sinkTranspose,
       "Moves a transpose after the op that reads it, which keeps images channels-last"},
      {"SinkReshape", byDefault, elementwisePrimitives(), sinkReshape,
       "Moves a reshape after an element-wise function, which can then fuse with those before"},
      {"ChannelsLastGroupNorm",
       byDefault,
       {&kNormalize},
       channelsLastGroupNorm,
       "Normalises the groups or instances of a channels-last image where it lies"},
  };
}

}  // namespace regrad::rewrites
