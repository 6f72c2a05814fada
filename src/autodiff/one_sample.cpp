#include "autodiff/one_sample.hpp"

#include "autodiff/samples.hpp"
#include "ir/rewriter.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {
namespace {

using namespace ops;

bool isFed(const Node& node) {
  return node.is(kInput) && InputKey::of(node).kind == InputKey::Kind::fed;
}

/// Whether the dims of the node end with the shape of its result.
bool statesItsShape(const Node& node) {
  return node.is(kReshape) || node.is(kBroadcast) || node.is(kSlice) || node.is(kPad) ||
         node.is(kSumTo) || node.is(kExpectShape);
}

}  // namespace

OneSample::OneSample(Value y, int64_t axis, const Values& wrt, Sizes sizes, bool areRows)
    : wrt_(wrt),
      sizes_(sizes),
      areRows_(areRows),
      samples_(y.dim(axis)),
      index_(y.graph().standIn({DType::int64, {1, 1, 1}})),
      result_(y),
      members_{{index_, iota(y.graph(), samples_)}} {
  if (samples_ == 1) return;
  result_ = cut({y, axis});
  requireIndependent();
}

bool OneSample::areEqual(Dim a, Dim b) {
  if (a == b || !mayEqual(a, b)) return a == b;
  Graph& graph = index_.graph();
  if (sizes_ == Sizes::observed)
    return requireConstant(equal(graph.scalar(a), graph.scalar(b))).item<bool>();
  return trial_(a) == trial_(b) || (a.isStatic() != b.isStatic() && a != 1 && b != 1);
}

// An unrolled loop is too deep for recursion.
Value OneSample::cut(const Part& root) {
  Parts stack = {root};
  const auto isReady = [&](const Part& part) {
    if (part.axis == kReadWhole || cuts_.contains(keyOf(part))) return true;
    stack.push_back(part);
    return false;
  };
  // Absent until all that it is made of has been cut.
  const auto tryToCut = [&](const Part& part) -> Value {
    const Node& node = part.whole.node();
    const bool isSource = node.inputs().empty() || std::ranges::count(wrt_, part.whole) > 0;
    if (parameters_.contains(part.whole)) return cutParameter(part);
    if (isSource) return picked(part);
    if (const Value one = node.is(kScan) ? cutLoop(part) : Value()) return one;
    if (const Parts operands = operandsOf(part); !operands.empty())
      return std::ranges::count_if(operands, isReady) == std::ssize(operands)
                 ? rebuilt(part, operands)
                 : Value();
    if (node.op().expand == nullptr || node.is(kCustomGradient)) return picked(part);
    const Part defined{node.op().expand(node)[part.whole.index()], part.axis, part.size,
                       part.outer};
    if (!isReady(defined)) return {};
    if (data_.contains(defined.whole)) noteData(part);
    return cuts_.at(keyOf(defined));
  };
  while (!stack.empty()) {
    const Part part = stack.back();
    if (cuts_.contains(keyOf(part))) {
      stack.pop_back();
      continue;
    }
    const Origin& origin = part.whole.node().origin();
    if (const Value one = part.whole.graph().within(origin, [&] { return tryToCut(part); }))
      cuts_[keyOf(part)] = one;
  }
  return cuts_.at(keyOf(root));
}

OneSample::Parts OneSample::operandsOf(const Part& part) {
  const Node& node = part.whole.node();
  if (node.is(kReshape)) return beforeReshape(part);
  Parts operands;
  for (int64_t axis : axesRead(part.whole, part.axis)) {
    const Value x = node.input(operands.size());
    if (axis != kReadWhole && !areEqual(x.dim(axis), part.whole.dim(part.axis))) {
      if (node.is(kPad) || !areEqual(x.dim(axis), 1)) return {};
      axis = kReadWhole;
    }
    operands.push_back({x, axis, part.size, part.outer});
  }
  return operands;
}

// A reshape keeps the count of the positions that lie outside the samples.
OneSample::Parts OneSample::beforeReshape(const Part& part) {
  const Value x = part.whole.operand(0);
  const Shape outside = joined(subShape(part.whole.shape(), 0, part.axis), {part.outer});
  auto left = static_cast<int64_t>(trial_(outside));
  int64_t axis = 0;
  for (; axis < x.rank() && left % std::max<int64_t>(trial_(x.dim(axis)), 1) == 0; ++axis)
    left /= std::max<int64_t>(trial_(x.dim(axis)), 1);
  if (axis == x.rank()) return {};
  const Shape before = subShape(x.shape(), 0, axis);
  const Dim all = x.dim(axis), outer = left == 1 ? 1 : quotient(outside, before);
  const Dim size = trial_(all) == trial_(samples_) ? 1 : floorDiv(all, maxDim(samples_, 1));
  const bool fits = areEqual(countOf(before) * outer, countOf(outside)) &&
                    areEqual(floorDiv(size, maxDim(outer, 1)) * outer * samples_, all) &&
                    (!all.isStatic() || trial_(size) > 0);
  return fits ? Parts{{x, axis, size, outer}} : Parts();
}

Shape OneSample::Part::shapeOfOne() const {
  Shape shape = whole.shape();
  shape[axis] = size;
  return shape;
}

Value OneSample::unfolded(const Part& part) const {
  const Shape one = part.shapeOfOne();
  const Dim outside = countOf(subShape(one, 0, part.axis)) * part.outer;
  const Dim inside = quotient(subShape(one, part.axis, std::ssize(one)), {part.outer});
  // A dynamic axis may be fed as 1, and then serves all samples.
  Shape all = one;
  all[part.axis] = samples_ * part.size;
  return reshape(broadcast(part.whole, all), {outside, samples_, inside});
}

Value OneSample::membersOf(const Part& part) const {
  const Value all = unfolded(part);
  return all.dim(0) == 1 ? all : moveAxis(all, 1, 0);
}

Value OneSample::picked(const Part& part) {
  const Node& node = part.whole.node();
  if (node.source() == Node::Source::data) noteData(part);
  opaque_.emplace_back(&node, part.whole);
  const Value one = reshape(gather(unfolded(part), index_, 1), part.shapeOfOne());
  members_.emplace_back(one, membersOf(part));
  return one;
}

Value OneSample::rebuilt(const Part& part, const Parts& operands) {
  const Node& node = part.whole.node();
  Values inputs;
  for (const Part& operand : operands) {
    if (operand.axis == kReadWhole) {
      const bool isTable = node.is(kGather) && inputs.empty();
      (isTable ? opaque_ : shared_).emplace_back(&node, operand.whole);
    } else if (data_.contains(operand.whole)) {
      noteData(part);
    }
    inputs.push_back(operand.axis == kReadWhole ? operand.whole : cuts_.at(keyOf(operand)));
  }
  Shape dims = node.dims();
  if (statesItsShape(node)) std::ranges::copy(part.shapeOfOne(), dims.end() - part.whole.rank());
  const Value one = node.graph().addLike(node, inputs, dims)[part.whole.index()];
  // What follows from the weights alone is the same for all samples, and needs no members.
  if (data_.contains(part.whole)) members_.emplace_back(one, membersOf(part));
  return one;
}

void OneSample::noteData(const Part& part) {
  const Node& node = part.whole.node();
  require(!areRows_ || !isFed(node) || (part.axis == 0 && part.outer == 1),
          "the loss is not a sum or a mean over its rows, but over its axis {}", part.axis);
  const bool agrees = data_.try_emplace(part.whole, keyOf(part)).first->second == keyOf(part);
  require(agrees || !isFloat(part.whole.dtype()),
          "the samples are not independent: they lie along two of its axes at once");
}

// Integers are passed over, since the longest row or a count of labels is no statistic to refuse.
void OneSample::requireIndependent() const {
  const auto holdsSamples = [&](Value x) {
    const bool isSure = areRows_ || !samples_.isStatic();
    return isFloat(x.dtype()) && (data_.contains(x) || (isSure && isFed(x.node()) && x.rank() > 0 &&
                                                        x.dim(0) == samples_));
  };
  Values read;
  for (const auto& [reader, whole] : shared_) {
    if (holdsSamples(whole)) failMixing(*reader);
    read.push_back(whole);
  }
  const auto isEnd = [&](const Node& node) {
    return node.types().size() == 1 && (!isFloat(node.dtype()) || data_.contains(node.output()));
  };
  for (const Node* node : nodesBehind(read, isEnd)) {
    if (std::ranges::any_of(node->inputs(), holdsSamples)) failMixing(*node);
  }
}

std::optional<std::string> OneSample::bottleneck() const {
  constexpr int kVaries = 1, kFed = 2;
  Values read;
  for (const auto& [reader, whole] : opaque_) read.push_back(whole);
  std::unordered_map<const Node*, int> sources;
  for (const Value x : wrt_) sources[&x.node()] = kVaries;
  for (const Node* node : nodesBehind(read)) {
    int& own = sources[node];
    if (isFed(*node) && own == 0) own = kFed;
    for (const Value input : node->inputs())
      own |= sources[&input.node()] & (isFloat(input.dtype()) ? kVaries | kFed : kFed);
  }
  for (const auto& [reader, whole] : opaque_) {
    if (isFloat(whole.dtype()) && sources[&whole.node()] == (kVaries | kFed))
      return reader->origin() ? *reader->origin() : std::string(reader->op().name);
  }
  return std::nullopt;
}

}  // namespace regrad::autodiff
