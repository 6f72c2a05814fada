#include "plan/rows.hpp"

#include "ops/interpolation.hpp"
#include "ops/ops.hpp"

namespace regrad::plan {
namespace {

using namespace ops;
using enum RowRule::Reads;

bool isOneOf(const Node& node, std::initializer_list<const Primitive*> list) {
  return std::ranges::count(list, &node.op()) > 0;
}

bool slides(const Node& node) {
  return isOneOf(node, {&kConv, &kConvInputGrad, &kConvFilterGrad, &kMaxPool, &kMaxPoolGrad,
                        &kSumPool, &kSumPoolGrad});
}

bool leadsAlike(Value a, Value b, int64_t depth) {
  return std::min(a.rank(), b.rank()) >= depth &&
         subShape(a.shape(), 0, depth) == subShape(b.shape(), 0, depth);
}

RowRule rowByRow(const Node& node, int64_t depth, Value domain) {
  RowRule rule{{}, domain};
  for (const Value x : node.inputs()) {
    const bool isCut = x.rank() >= depth && (x.dim(0) != 1 || x.dim(depth - 1) != 1);
    rule.operands.push_back({x, isCut ? same : whole});
  }
  return rule;
}

/// The tensor whose leading axes are flattened into the rows of `matrix`.
Value unflattened(Value matrix) {
  const bool flattens = matrix.is(kReshape) && matrix.operand(0).rank() > 2 &&
                        matrix.operand(0).dim(-1) == matrix.dim(-1);
  return flattens ? matrix.operand(0) : matrix;
}

std::optional<RowRule> ofProduct(const Node& node, int64_t depth) {
  const Value a = node.input(0), b = node.input(1);
  if (a.rank() == 2 && a.is(kTranspose)) {
    const Value x = unflattened(a.operand(0)), g = unflattened(b);
    if (x.rank() != g.rank() || x.rank() <= depth || !leadsAlike(x, g, x.rank() - 1))
      return std::nullopt;
    return RowRule{{{x, same}, {g, same}}, g, true};
  }
  if (a.rank() <= depth + (b.rank() > 2 ? 1 : 0)) return std::nullopt;
  return RowRule{{{a, same}, {b, b.rank() > 2 ? same : whole}}, node.output()};
}

std::optional<RowRule> ofWindow(const Node& node, int64_t depth, bool readsPositions) {
  const Value a = node.input(0), b = node.inputs().back();
  // Positions count from the corner of the image.
  const bool hasPositions = node.is(kMaxPoolGrad) || (node.is(kMaxPool) && readsPositions);
  if (a.rank() < 3 || (depth == 2 && hasPositions)) return std::nullopt;
  if (node.is(kConvFilterGrad)) return RowRule{{{a, under}, {b, same}}, b, true};
  const bool backward = isOneOf(node, {&kConvInputGrad, &kSumPoolGrad, &kMaxPoolGrad});
  RowRule rule{{{a, backward ? reaching : under}}, node.output()};
  if (node.inputs().size() > 1) rule.operands.push_back({b, hasPositions ? reaching : whole});
  return rule;
}

std::optional<RowRule> ofFold(const Node& node, int64_t depth) {
  const Ints axes =
      node.is(kSum) ? node.ints("axes") : sequence(node.integer("begin"), node.integer("end"));
  if (axes.empty() || axes[0] >= depth) return rowByRow(node, depth, node.output());
  if (!contains(axes, depth - 1)) return std::nullopt;
  return RowRule{{{node.input(0), same}}, node.input(0), true};
}

/// Whether the node leaves its first `depth` axes alone.
bool sparesRows(const Node& node, int64_t depth) {
  const Value y = node.output();
  if (node.op().scalar || node.is(kBroadcast)) return true;
  if (isOneOf(node, {&kConcat, &kGather, &kScatter})) return node.integer("axis") >= depth;
  if (isOneOf(node, {&kSoftmax, &kSoftmaxGrad, &kLogSoftmax, &kNormalize, &kNormalizeGrad,
                     &kCrossEntropy, &kCrossEntropyGrad})) {
    return y.rank() > depth;
  }
  if (node.inputs().empty() || !leadsAlike(node.input(0), y, depth)) return false;
  const auto startsWith = [&](std::string_view name, const Ints& start) {
    return std::equal(start.begin(), start.end(), node.ints(name).begin());
  };
  if (node.is(kTranspose)) return startsWith("perm", sequence(0, depth));
  if (isOneOf(node, {&kSlice, &kPad, &kSubsample})) return startsWith("steps", Ints(depth, 1));
  return node.is(kReshape);
}

std::optional<RowRule> anyRuleOf(const Node& node, int64_t depth, bool readsPositions) {
  if (node.is(kMatmul)) return ofProduct(node, depth);
  if (slides(node)) return ofWindow(node, depth, readsPositions);
  if (node.is(kSum) || node.is(kMoments)) return ofFold(node, depth);
  if (isOneOf(node, {&kInterpolate, &kInterpolateGrad}) && node.integer("axis") >= depth) {
    return RowRule{{{node.input(0), same}, {node.input(1), whole}, {node.input(2), whole}},
                   node.output()};
  }
  if (sparesRows(node, depth)) return rowByRow(node, depth, node.output());
  return std::nullopt;
}

/// The window of a band, whose own rows and those that it reads both count from 0.
void narrowWindow(Shape& dims, const Node& node, const RowRule::Operand& operand, Rows own) {
  const Window window = windowOf(node);
  const Rows read = rowsRead(node, operand, own);
  const auto [input, output] = operand.reads == under ? std::pair(read, own) : std::pair(own, read);
  const size_t rank = window.input.size();
  dims[0] = input.size();
  dims[rank] = output.size();
  dims[3 * rank] = window.padBefore[0] + input.begin - output.begin * window.strides[0];
}

}  // namespace

std::optional<RowRule> rowRuleOf(const Node& node, int64_t depth, bool readsPositions) {
  std::optional<RowRule> rule = anyRuleOf(node, depth, readsPositions);
  const bool addsUp = isFloat(node.dtype()) && !isHalf(node.dtype());
  if (!rule || rule->domain.rank() < depth || node.dtype() == DType::string ||
      (rule->totals && (!addsUp || node.output().count() == 0))) {
    return std::nullopt;
  }
  return rule;
}

Rows rowsRead(const Node& node, const RowRule::Operand& operand, Rows own) {
  const int64_t height = operand.value.dim(1).get();
  if (operand.reads == same) return height == 1 ? Rows{0, 1} : own;
  const int64_t rank = node.input(0).rank() - 2;
  const int64_t stride = node.ints("strides")[0], pad = node.dims()[3 * rank].get();
  const int64_t reach = (node.dims()[2 * rank].get() - 1) * node.ints("dilations")[0];
  Rows rows{own.begin * stride - pad, (own.end - 1) * stride - pad + reach + 1};
  if (operand.reads == reaching) {
    rows = {ceilDiv(std::max<int64_t>(own.begin + pad - reach, 0), stride),
            ceilDiv(std::max<int64_t>(own.end + pad, 0), stride)};
  }
  return {std::clamp<int64_t>(rows.begin, 0, height), std::clamp<int64_t>(rows.end, 0, height)};
}

Values onSlab(const Node& node, const RowRule& rule, Values operands, int64_t samples,
              std::optional<Rows> own) {
  Shape dims = node.dims();
  if (node.is(kMatmul) && rule.totals) {
    for (Value& x : operands) x = flatten(x, x.rank() - 1);
    operands[0] = transposeMatrix(operands[0]);
  } else if (slides(node)) {
    if (own) narrowWindow(dims, node, rule.operands[0], *own);
  } else if (isOneOf(node, {&kReshape, &kBroadcast, &kSlice, &kPad})) {
    // The dims of these end with the shape of their result.
    const size_t first = dims.size() - node.shape().size();
    if (dims[first] != 1) dims[first] = samples;
    if (own) dims[first + 1] = own->size();
  }
  return node.graph().add(node.op(), operands, node.attributes(), dims);
}

}  // namespace regrad::plan
