#include "patterns/logits.hpp"

#include <ranges>

#include "ops/arithmetic.hpp"
#include "ops/quantized.hpp"
#include "patterns/match.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

Shape leadingAxes(Value x) { return subShape(x.shape(), 0, x.rank() - 1); }

/// Whether the rows of `x` are its lines along the last axis.
bool hasRows(Value x, int64_t rows) { return x.rank() > 1 && countOf(leadingAxes(x)) == rows; }

std::optional<RowUse> useOfEach(const Node& node, int64_t rows) {
  const Value y = node.output();
  if (y.count() % rows != 0) return std::nullopt;
  RowUse use{RowUse::Kind::each, {}};
  for (const Value x : node.inputs()) {
    const bool hasLines = hasRows(y, rows) && x.rank() == y.rank();
    const bool isCut = x.shape() == y.shape() || (hasLines && hasRows(x, rows));
    if (!isCut && x.count() != 1 && !(hasLines && hasRows(x, 1))) return std::nullopt;
    use.operands.push_back({x, isCut});
  }
  return use;
}

bool worksAlongLines(const Node& node) {
  const int64_t last = node.output().rank() - 1;
  if (node.is(kSum) || node.is(kMax)) return node.ints("axes") == Ints{last};
  if (node.is(kGather)) return node.integer("axis") == last;
  return node.is(kSoftmax) || node.is(kSoftmaxGrad) || node.is(kLogSoftmax) ||
         node.is(kCrossEntropy) || node.is(kCrossEntropyGrad);
}

/// Where `node` multiplies rows by one matrix, or is a composite that is defined so, the operands
/// that make up the matrix.
Values matrixPartsOf(const Node& node) {
  const auto multiplies = [](const Node& n) {
    return n.is(kPackedMatmul) || (n.is(kMatmul) && n.input(1).rank() == 2);
  };
  const bool expands = !multiplies(node) && node.op().expand != nullptr &&
                       node.types().size() == 1 && multiplyAddsOf(node) > 0;
  const Node& last = expands ? node.op().expand(node)[0].node() : node;
  return multiplies(last) ? Values(last.inputs().begin() + 1, last.inputs().end()) : Values();
}

/// Where the result has the rows too.
std::optional<RowUse> useByRow(const Node& node, int64_t rows) {
  if (node.op().scalar || node.is(kBroadcast)) return useOfEach(node, rows);
  if (node.is(kReshape) && node.output().count() % rows == 0)
    return RowUse{RowUse::Kind::same, {{node.input(0), true}}};
  const Values matrix = matrixPartsOf(node);
  if (matrix.empty() && !worksAlongLines(node)) return std::nullopt;
  RowUse use{matrix.empty() ? RowUse::Kind::along : RowUse::Kind::product, {}};
  for (const Value x : node.inputs()) {
    const bool isCut = use.operands.empty() || std::ranges::count(matrix, x) == 0;
    if (isCut && !hasRows(x, rows)) return std::nullopt;
    use.operands.push_back({x, isCut});
  }
  return use;
}

/// Where it adds up the rows of `x`, as the gradient of a weight or a bias does.
std::optional<RowUse> useInTotal(const Node& node, Value x, int64_t rows) {
  if (!hasRows(x, rows) || (x.dtype() != DType::float32 && !isHalf(x.dtype()))) return std::nullopt;
  if (node.is(kSum) && hasRows(node.output(), 1) && node.output().dim(-1) == x.dim(-1))
    return RowUse{RowUse::Kind::rowSum, {{x, true}}};
  if (node.is(kMatmul) && node.input(1) == x && node.output().rank() == 2 &&
      isTransposedMatrix(node.input(0))) {
    return RowUse{RowUse::Kind::outerSum, {{node.input(0).operand(0), true}, {x, true}}};
  }
  return std::nullopt;
}

bool cuts(const RowUse& use, Value x) {
  const auto isWhole = [&](const RowUse::Operand& at) { return at.value == x && !at.isCut; };
  return std::ranges::none_of(use.operands, isWhole);
}

}  // namespace

Readers::Readers(const Values& results) : nodes(nodesBehind(results)) {
  for (const Value result : results) isResult[result] = true;
  for (const Node* node : nodes) {
    for (const Value input : node->inputs()) of[input].push_back(node);
  }
}

std::optional<LogitRegion> LogitRegion::around(const Node& loss, const Readers& readers) {
  LogitRegion region(loss);
  if (region.rows_ < 2 || !region.addHolders(readers) || !region.addNodesBetween(readers))
    return std::nullopt;
  const auto isOutside = [&](const Node* reader) { return !region.useOf(reader->output()); };
  for (const Node* node : readers.nodes) {
    const Value y = node->output();
    if (!region.useOf(y)) continue;
    region.members_.push_back(node);
    if (readers.isResult.of(y) || std::ranges::any_of(readers.of.of(y), isOutside))
      region.outputs_.push_back(y);
  }
  return region;
}

// Spreads from the logits over the tensors of their size, and stops at the products.
bool LogitRegion::addHolders(const Readers& readers) {
  const Value logits = logitsIn(*loss_);
  ValueMap<bool> isSeen;
  Values waiting = {logits};
  bool isProjected = false;
  const auto add = [&](const Node& node, RowUse use) {
    if (use.kind != RowUse::Kind::product && !use.totals()) {
      waiting.push_back(node.output());
      for (const auto& [x, isCut] : use.operands) {
        if (isCut) waiting.push_back(x);
      }
    }
    uses_[node.output()] = std::move(use);
  };
  while (!waiting.empty()) {
    const Value x = waiting.back();
    waiting.pop_back();
    if (x.count() != logits.count() || std::exchange(isSeen[x], true)) continue;
    const std::optional<RowUse> made = useByRow(x.node(), rows_);
    if (!made) continue;  // it is in memory anyway
    if (readers.isResult.of(x)) return false;
    isProjected |= made->kind == RowUse::Kind::product;
    add(x.node(), *made);
    for (const Node* reader : readers.of.of(x)) {
      std::optional<RowUse> use = useInTotal(*reader, x, rows_);
      if (!use) use = useByRow(*reader, rows_);
      if (!use || !cuts(*use, x)) return false;
      add(*reader, *use);
    }
  }
  return isProjected && useOf(loss_->output()) != nullptr;
}

// What a member reads of another through other nodes must be known row by row too.
bool LogitRegion::addNodesBetween(const Readers& readers) {
  ValueMap<bool> follows;
  for (const Node* node : readers.nodes) {
    const auto isLater = [&](Value x) { return follows.of(x.node().output()); };
    follows[node->output()] = useOf(node->output()) || std::ranges::any_of(node->inputs(), isLater);
  }
  for (const Node* node : readers.nodes | std::views::reverse) {
    const RowUse* use = useOf(node->output());
    if (use == nullptr) continue;
    for (const auto& [x, isCut] : use->operands) {
      if (!follows.of(x.node().output())) continue;
      if (isCut && !useOf(x)) uses_[x] = useByRow(x.node(), rows_);
      if (!isCut || !useOf(x) || useOf(x)->totals()) return false;
    }
  }
  return true;
}

}  // namespace regrad::rewrites
