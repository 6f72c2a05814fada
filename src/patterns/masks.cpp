// A causal mask, a sliding window and a count of valid keys all compare the position of a key with
// a number that belongs to the query. Each such comparison cuts a row of the mask in two, and
// between the cuts all rows are alike. So the cuts of each query, and a row for each side of them,
// stand for the whole square.
#include <unordered_map>

#include "base/element.hpp"
#include "ops/attention.hpp"
#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

constexpr size_t kMostCuts = 4;
constexpr int kMostDepth = 40;
constexpr double kFar = 0x1p60;  // beyond any key, and with room for sums in int64

Value truth(Value like, bool value) { return like.graph().scalar(value ? 1 : 0, DType::boolean); }

Shape withRows(Shape shape, Dim rows) {
  shape[shape.size() - 2] = rows;
  return shape;
}

bool hasRows(Value x) { return x.rank() >= 2 && x.dim(-2) != 1; }
bool hasColumns(Value x) { return x.rank() >= 1 && x.dim(-1) != 1; }

/// `part`, which stretches to `from`, as a reshape from there to `to` would leave it.
Value reshapedLike(Value part, const Shape& from, const Shape& to) {
  return part.rank() == 0 ? part : reshape(broadcast(part, from), to);
}

/// slope x the position of the key + rest, where the int64 `rest` is the same for all keys.
struct Line {
  int64_t slope;
  Value rest;
};

bool countsUp(const Tensor& list) {
  for (int64_t i = 1; i < list.size(); ++i) {
    if (elementOf<uint64_t>(list, i) != elementOf<uint64_t>(list, 0) + i) return false;
  }
  return true;
}

std::optional<Line> lineOf(Value x, int depth) {
  if (depth == 0 || (x.dtype() != DType::int64 && x.dtype() != DType::int32)) return std::nullopt;
  if (!hasColumns(x)) return Line{0, cast(x, DType::int64)};
  if (x.is(kIota)) return Line{1, x.graph().scalar(0)};
  if (const Tensor* list = x.constant()) {
    if (x.dim(-1) != list->size() || !countsUp(*list)) return std::nullopt;
    return Line{1, x.graph().scalar(elementOf<int64_t>(*list, 0))};
  }
  const bool isSum = isScalar(x, Scalar::add);
  if (isSum || isScalar(x, Scalar::sub)) {
    const std::optional<Line> a = lineOf(x.operand(0), depth - 1);
    const std::optional<Line> b = a ? lineOf(x.operand(1), depth - 1) : a;
    if (!a || !b) return std::nullopt;
    return isSum ? Line{a->slope + b->slope, a->rest + b->rest}
                 : Line{a->slope - b->slope, a->rest - b->rest};
  }
  const bool widens = isScalar(x, Scalar::cast) && x.dtype() == DType::int64;
  if (!widens && !x.is(kBroadcast) && !keepsRows(x)) return std::nullopt;
  std::optional<Line> line = lineOf(x.operand(0), depth - 1);
  if (line && x.is(kReshape)) {
    line->rest =
        reshapedLike(line->rest, withColumns(x.operand(0).shape(), 1), withColumns(x.shape(), 1));
  }
  return line;
}

/// A tensor [..., queries, keys]. Bit i of the number of a row is set for the keys before cut i.
struct Cut {
  Values cuts;  ///< [..., queries, 1]
  Values rows;  ///< [..., 1, keys]
};

std::optional<Cut> cutOfComparison(Value x) {
  const bool isStrict = isScalar(x, Scalar::less);
  if (!isStrict && !isScalar(x, Scalar::lessEqual)) return std::nullopt;
  const std::optional<Line> a = lineOf(x.operand(0), kMostDepth);
  const std::optional<Line> b = lineOf(x.operand(1), kMostDepth);
  if (!a || !b || std::abs(a->slope - b->slope) != 1) return std::nullopt;
  // A window may be as wide as int64 can say.
  const auto bounded = [](Value rest) { return minimum(maximum(rest, -kFar), kFar); };
  const Value bound = bounded(b->rest) - bounded(a->rest) + (isStrict ? 0 : 1);
  const Value no = truth(x, false), yes = truth(x, true);
  return a->slope > b->slope ? Cut{{bound}, {no, yes}} : Cut{{1 - bound}, {yes, no}};
}

class Cutter {
 public:
  const std::optional<Cut>& operator()(Value x, int depth = kMostDepth) {
    if (const auto known = known_.find(x); known != known_.end()) return known->second;
    std::optional<Cut> found = depth > 0 ? cut(x, depth - 1) : std::nullopt;
    return known_[x] = std::move(found);
  }

 private:
  std::optional<Cut> cut(Value x, int depth) {
    if (!hasRows(x)) return Cut{{}, {x}};
    if (x.is(kBroadcast)) return (*this)(x.operand(0), depth);
    if (!hasColumns(x)) {
      // A flag of the query cuts its row before all keys, or after them.
      if (x.dtype() != DType::boolean) return std::nullopt;
      return Cut{{cast(x, DType::int64) * kFar}, {truth(x, false), truth(x, true)}};
    }
    if (std::optional<Cut> compared = cutOfComparison(x)) return compared;
    if (x.node().op().scalar) return ofFunction(x.node(), depth);
    if (!keepsRows(x) || !hasRows(x.operand(0)) || x.operand(0).dim(-2) != x.dim(-2))
      return std::nullopt;
    std::optional<Cut> inner = (*this)(x.operand(0), depth);
    if (!inner) return std::nullopt;
    const Shape& from = x.operand(0).shape();
    for (Value& at : inner->cuts)
      at = reshapedLike(at, withColumns(from, 1), withColumns(x.shape(), 1));
    for (Value& row : inner->rows)
      row = reshapedLike(row, withRows(from, 1), withRows(x.shape(), 1));
    return inner;
  }

  std::optional<Cut> ofFunction(const Node& node, int depth) {
    Cut all;
    std::vector<Cut> operands;
    const auto placeOf = [&](Value at) {
      return std::ranges::find(all.cuts, at) - all.cuts.begin();
    };
    for (const Value input : node.inputs()) {
      const std::optional<Cut>& operand = (*this)(input, depth);
      if (!operand) return std::nullopt;
      for (const Value at : operands.emplace_back(*operand).cuts) {
        if (placeOf(at) == std::ssize(all.cuts)) all.cuts.push_back(at);
      }
    }
    if (all.cuts.size() > kMostCuts) return std::nullopt;
    for (size_t row = 0; row < size_t{1} << all.cuts.size(); ++row) {
      Values parts;
      for (const Cut& operand : operands) {
        size_t own = 0;
        for (size_t i = 0; i < operand.cuts.size(); ++i)
          own |= (row >> placeOf(operand.cuts[i]) & 1) << i;
        parts.push_back(operand.rows[own]);
      }
      all.rows.push_back(applyLike(node, parts));
    }
    return all;
  }

  std::unordered_map<Value, std::optional<Cut>> known_;
};

/// The parts along `axis` of four, each stretched to the others and to `least`.
Value stacked(Values parts, int64_t axis, Shape least) {
  for (const Value part : parts) least = broadcastShapes(least, part.shape());
  for (Value& part : parts) part = broadcast(part, least);
  return concat(parts, axis);
}

}  // namespace

Pattern maskAsRule(std::function<bool(const Node&)> hasKernel) {
  const auto apply = [hasKernel = std::move(hasKernel)](const Node& node) -> Replacement {
    const Value mask = node.input(3);
    if (node.has("cuts") || !hasRows(mask) || !hasColumns(mask) || !isLargeTable(mask.count()))
      return std::nullopt;
    const std::optional<Cut> cut = Cutter()(mask);
    if (!cut || cut->cuts.empty()) return std::nullopt;
    Values inputs = node.inputs();
    inputs[3] = stacked(cut->rows, 2, {1, 1, 1, mask.dim(3)});
    inputs.push_back(stacked(cut->cuts, 3, {1, 1, 1, 1}));
    Attributes attributes = node.attributes();
    attributes.emplace_back("cuts", std::ssize(cut->cuts));
    Values ruled = node.graph().add(node.op(), inputs, attributes, node.dims());
    if (!hasKernel(ruled[0].node())) return std::nullopt;
    return ruled;
  };
  return {"MaskAsRule",
          Pattern::Use::byDefault,
          {&kAttention, &kAttentionGrad, &kDropoutAttention, &kDropoutAttentionGrad},
          apply,
          "Gives attention a causal or sliding-window mask as a rule, and never stores its square"};
}

}  // namespace regrad::rewrites
