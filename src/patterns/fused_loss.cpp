#include "patterns/fused_loss.hpp"

#include "base/forced_paths.hpp"
#include "ops/arithmetic.hpp"
#include "ops/chunked.hpp"
#include "ops/views.hpp"
#include "patterns/ignored_rows.hpp"
#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

bool isOverManyClasses(const Node& node) {
  constexpr int64_t kManyClasses = 1024;
  if (!node.is(kCrossEntropy) && !node.is(kCrossEntropyGrad)) return false;
  const Dim classes = logitsIn(node).dim(-1);
  return !classes.isStatic() || classes.get() >= kManyClasses || isForced(Path::blocks);
}

bool hasLargeLogits(const Node& node) {
  constexpr int64_t kLargeLogits = int64_t{2} << 20;  // elements; fewer stay in the last cache
  return isOverManyClasses(node) && logitsIn(node).count() > 0 &&
         (logitsIn(node).count() >= kLargeLogits || isForced(Path::blocks));
}

/// Whether what is read of a matrix is its transpose, perhaps after a cast or a scale.
bool isReadTransposed(Value x, const Readers& readers) {
  while (readers.of.of(x).size() == 1 && !x.is(kTranspose)) {
    const Node& reader = *readers.of.of(x)[0];
    if (!reader.op().scalar && !reader.is(kTranspose)) break;
    x = reader.output();
  }
  return x.is(kTranspose);
}

/// Writes a region as a function of some of its rows.
class RegionWriter {
 public:
  RegionWriter(const LogitRegion& region, const Readers& readers)
      : region_(region), readers_(readers), views_(function_->graph) {
    for (const Node* node : region.members()) {
      function_->graph.within(*node, [&] { write(*node, *region.useOf(node->output())); });
      function_->multiplyAdds += multiplyAddsOf(*node) / static_cast<double>(region.rows());
    }
  }

  /// Makes `rebuilt` give the function's outputs for those of the region.
  void replaceIn(Rewriter& rebuilt, Graph& target) const {
    const int64_t rows = region_.rows();
    Values inputs = {full(target, {rows, 1}, 0, DType::boolean)};
    if (const std::optional<RowMask> ignored = ignoredRows(region_, readers_)) {
      const Value condition = reshape(rebuilt(ignored->condition), {rows, 1});
      inputs[0] = ignored->truth ? condition : ~condition;
    }
    for (const Value x : cut_) inputs.push_back(reshape(rebuilt(x), {rows, x.count() / rows}));
    for (const Value x : whole_) inputs.push_back(rebuilt(x));
    const std::shared_ptr<const Payload> function = function_;
    const Values outputs = target.add(kInChunks, inputs, {{"function", function}});

    size_t next = 0;
    for (const Value y : results_) rebuilt.substitute(y, reshape(outputs[next++], y.shape()));
    for (const auto& [y, isTurned] : totals_) {
      const Value total = cast(outputs[next++], y.dtype());
      rebuilt.substitute(y, isTurned ? transposeMatrix(total) : reshape(total, y.shape()));
    }
  }

 private:
  Value parameter(const Type& type) {
    return function_->graph.standIn(type, InputKey::Kind::parameter);
  }

  Value rowsOf(Value x) {
    Value& rows = rows_[x];
    if (!rows) {
      rows = parameter({x.dtype(), {function_->rows, x.count() / region_.rows()}});
      function_->cut.push_back(rows);
      cut_.push_back(x);
    }
    return rows;
  }

  /// A view is taken inside, where a kernel can read it in place.
  Value wholeOf(Value x) {
    const Value base = ops::baseOf(x);
    if (std::ranges::count(whole_, base) == 0) {
      function_->whole.push_back(parameter(base.type()));
      whole_.push_back(base);
      views_.substitute(base, function_->whole.back());
    }
    return views_(x);
  }

  void write(const Node& node, const RowUse& use) {
    Values operands;
    for (const auto& [x, isCut] : use.operands) {
      operands.push_back(isCut ? rowsOf(x) : wholeOf(x));
      if (!isCut && use.kind == RowUse::Kind::each && x.rank() > 0)
        operands.back() = reshape(operands.back(), {1, x.count()});
    }
    if (use.totals()) return addTotal(node, operands);
    const Value y = rows_[node.output()] = onRows(node, operands);
    if (std::ranges::count(region_.outputs(), node.output()) == 0) return;
    function_->results.push_back(y);
    results_.push_back(node.output());
  }

  Value onRows(const Node& node, const Values& operands) const {
    if (node.is(kReshape)) return operands[0];
    if (node.is(kBroadcast))
      return broadcast(operands[0], {function_->rows, node.output().count() / region_.rows()});
    if (node.is(kSum) || node.is(kMax)) return reduce(node.op(), operands[0], {1});
    if (node.is(kGather)) return gather(operands[0], operands[1], 1);
    return function_->graph.addLike(node, operands, node.dims())[0];
  }

  void addTotal(const Node& node, const Values& operands) {
    const bool isOuter = operands.size() == 2;
    Value left = isOuter ? cast(operands[0], DType::float32)
                         : full(function_->graph, {function_->rows, 1}, 1, DType::float32);
    Value right = cast(operands.back(), DType::float32);
    const bool isTurned = isOuter && isReadTransposed(node.output(), readers_);
    if (isTurned) std::swap(left, right);
    const bool mayRound = isOuter && (node.has(kMayRound) || node.dtype() == DType::bfloat16);
    function_->totals.push_back({left, right, mayRound});
    totals_.emplace_back(node.output(), isTurned);
  }

  const LogitRegion& region_;
  const Readers& readers_;
  std::shared_ptr<RowFunction> function_ = std::make_shared<RowFunction>();
  Rewriter views_;
  ValueMap<Value> rows_;
  /// What the function's parameters and outputs stand for.
  Values cut_, whole_, results_;
  std::vector<std::pair<Value, bool>> totals_;
};

}  // namespace

bool hasManyClasses(std::span<const Node* const> nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) { return isOverManyClasses(*node); });
}

Values withFusedLosses(const Values& results, Graph& target, Rewriter::Rule rule,
                       RuleCounts& counts) {
  const Readers readers(results);
  Rewriter rebuilt(target, std::move(rule));
  ValueMap<bool> isFused;
  std::span<const Node* const> left = readers.nodes;
  for (const Node* node : readers.nodes) {
    if (!hasLargeLogits(*node) || isFused.of(node->output())) continue;
    const std::optional<LogitRegion> region = LogitRegion::around(*node, readers);
    if (!region) continue;
    const auto isOlder = [&](const Node* other) {
      return other->id() < region->members()[0]->id();
    };
    const std::span older(left.begin(), std::ranges::partition_point(left, isOlder));
    rebuilt({}, older);
    left = left.subspan(older.size());
    target.within(*node, [&] { RegionWriter(*region, readers).replaceIn(rebuilt, target); });
    for (const Node* member : region->members()) isFused[member->output()] = true;
    ++counts[std::string(kFusedLossName)];
  }
  return rebuilt(results);
}

}  // namespace regrad::rewrites
