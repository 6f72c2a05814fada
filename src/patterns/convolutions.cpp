#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

/// Whether `value` is a constant with at most one number for each channel of the image `y`.
bool isPerChannel(Value value, Value y) {
  return value.is(kConstant) && (value.rank() == 0 || (countOf(value.shape()) == value.dim(-1) &&
                                                       value.dim(-1) == y.dim(-1)));
}

/// A convolution by a constant filter, and a constant that is added to it, if any.
struct Affine {
  Value conv;
  Value bias{};
};

std::optional<Affine> affineOf(Value y) {
  if (y.is(kConv) && y.operand(1).is(kConstant) && !isHalf(y.dtype())) return Affine{y};
  const bool adds = isScalar(y, Scalar::add);
  if ((!adds && !isScalar(y, Scalar::sub)) || !y.operand(0).is(kConv) ||
      !isPerChannel(y.operand(1), y))
    return std::nullopt;
  std::optional<Affine> affine = affineOf(y.operand(0));
  if (affine) affine->bias = adds ? y.operand(1) : -y.operand(1);
  return affine;
}

// What a BatchNormalization with fixed statistics leaves: (conv + a - b) c + d.
Replacement foldIntoConv(const Node& node) {
  const std::optional<Affine> affine = affineOf(node.input(0));
  const Value other = node.input(1);
  if (!affine || !isPerChannel(other, affine->conv)) return std::nullopt;
  if (node.op().scalar != Scalar::mul) {
    if (!affine->bias) return std::nullopt;
    return affine->conv + applyLike(node, {affine->bias, other});
  }
  const Node& conv = affine->conv.node();
  const Value y =
      make(kConv, {conv.input(0), conv.input(1) * other}, conv.attributes(), conv.dims());
  return affine->bias ? y + affine->bias * other : y;
}

Replacement allowWinograd(const Node& node) {
  const Sliding window = slidingOf(node);
  // Float64 is chosen for its digits.
  if (node.has("winograd") || node.dtype() == DType::float64 || node.integer("groups") != 1 ||
      window.taps != Shape{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1}) {
    return std::nullopt;
  }
  Attributes attributes = node.attributes();
  attributes.emplace_back("winograd", int64_t{1});
  return make(node.op(), node.inputs(), attributes, node.dims());
}

// The filter of a merged group is zero but for the blocks on its diagonal.
Replacement mergeGroups(const Node& node) {
  constexpr int64_t kFewestGroups = 8, kVector = 16;
  const Value filter = node.input(1);
  const int64_t groups = node.integer("groups");
  if (groups < kFewestGroups || !isStatic(filter.shape()) || !isFloat(filter.dtype()))
    return std::nullopt;
  const int64_t in = filter.dim(-2).get(), out = filter.dim(-1).get() / groups;
  if (in * out <= 1) return std::nullopt;
  int64_t merged = kVector / std::max(in, out);
  while (merged > 1 && groups % merged != 0) --merged;
  if (merged <= 1) return std::nullopt;

  Tensor diagonal(DType::boolean, {merged, 1, groups * out});
  for (int64_t i = 0; i < diagonal.size(); ++i) {
    static_cast<bool*>(diagonal.mutable_data())[i] = i / out % merged == i / (groups * out);
  }
  Shape shape = filter.shape();
  shape[shape.size() - 2] = merged * in;
  const Value blocks =
      select(node.graph().constant(diagonal), unsqueeze(filter, {filter.rank() - 2}),
             node.graph().scalar(0, filter.dtype()));
  Attributes attributes = node.attributes();
  std::ranges::find(attributes, "groups", &Attributes::value_type::first)->second = groups / merged;
  return make(node.op(), {node.input(0), reshape(blocks, shape)}, attributes, node.dims());
}

}  // namespace

std::vector<Pattern> convolutions() {
  using enum Pattern::Use;
  using S = Scalar;
  return {
      {"FoldIntoConv", byDefault, rootsOf({S::add, S::sub, S::mul}), foldIntoConv,
       "Folds constant scales and shifts of each channel into a constant filter and one bias"},
      {"Winograd",
       byDefault,
       {&kConv, &kConvInputGrad, &kConvFilterGrad},
       allowWinograd,
       "Lets a 3x3 convolution use Winograd's algorithm where that is faster; it rounds more"},
      {"MergeConvGroups",
       byDefault,
       {&kConv, &kConvInputGrad},
       mergeGroups,
       "Joins groups of a few channels to fill a vector; an infinity spreads among them as NaN"},
  };
}

}  // namespace regrad::rewrites
