#include "onnx/lower/lowerings/padding.hpp"

namespace regrad::onnx {
namespace {

/// The sum along one axis that `lengths` come from by casts, shifts and changes of order, or null.
const Node* countBehind(Value lengths) {
  const auto isData = [](Value x) { return x.node().source() == Node::Source::data; };
  for (Value x = lengths; isData(x) && !x.is(kInput);) {
    const Node& node = x.node();
    if (node.is(kSum)) return node.ints("axes").size() == 1 ? &node : nullptr;
    const bool passes = node.is(kReshape) || isStridedView(node) || node.is(kGather) ||
                        node.is(kExpectShape) || node.is(kTag) || node.is(kCheck) ||
                        node.is(kStopGradient);
    if (passes) {
      x = node.input(0);
      continue;
    }
    if (!node.op().scalar || std::ranges::count_if(node.inputs(), isData) != 1) break;
    const Scalar function = *node.op().scalar;
    constexpr std::array kShifts = {Scalar::cast, Scalar::add, Scalar::sub,
                                    Scalar::min,  Scalar::max, Scalar::clamp};
    if (std::ranges::count(kShifts, function) == 0) break;
    x = *std::ranges::find_if(node.inputs(), isData);
    // The length less a count is that of what the mask leaves out.
    if (function == Scalar::sub && x != node.input(0)) break;
  }
  return nullptr;
}

}  // namespace

Value checkedPadding(Value lengths, std::optional<Dim> fresh) {
  const Node* count = lengths ? countBehind(lengths) : nullptr;
  if (count == nullptr || uniformValue(count->input(0))) return lengths;
  Graph& graph = lengths.graph();
  const Value mask = count->input(0);
  const int64_t axis = count->ints("axes")[0];
  const Value isOne = equal(mask, 1), isZero = equal(mask, 0);
  const Value place = iota(graph, mask.dim(axis), axis, mask.rank());
  const Value end = reduceMax(select(isOne, place + 1, 0), {axis});
  Value isMisread = isZero & (place < end);
  if (fresh) isMisread = isMisread & (equal(place, 0) | (place >= end - graph.scalar(*fresh)));
  const Ints all = sequence(0, mask.rank());
  // A sum of other numbers is no count of tokens.
  const Value isFine = ~(reduceMax(isMisread, all) & reduceMin(isOne | isZero, all));
  return check(lengths, broadcast(reshape(isFine, {}), lengths.shape()),
               "the mask has padding before a token, but the model keeps only the number of its "
               "ones, and would read the padding in place of tokens; pad on the right");
}

}  // namespace regrad::onnx
