#include "train/row_losses.hpp"

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

bool keepsItsNumber(Value x) {
  return x.is(kReshape) || x.is(kTranspose) || x.is(kTag) || x.is(kExpectShape);
}

/// Whether it is computed from an array of the feed, and not just from weights and settings.
bool readsBatch(Value x) {
  return std::ranges::any_of(nodesBehind({x}), [](const Node* node) {
    return node->is(kInput) && InputKey::of(*node).kind == InputKey::Kind::fed &&
           countOf(node->shape()) != 1;
  });
}

class RowLosses {
 public:
  RowLosses(Value loss, Dim rows, const std::map<std::string, Value>& feed)
      : rows_(rows), atOneRow_(loss.graph()) {
    // Each input may have its own name for the count of rows.
    Values counts;
    const auto isArray = [](const Node& node) { return countOf(node.shape()) != 1; };
    for (const Node* node : nodesBehind({loss}, isArray)) {
      if (node->is(kSum)) counts.push_back(node->input(0).dim(axisOfRows(node->input(0))).value());
    }
    const std::vector<const Node*> behind = nodesBehind(counts);
    for (const auto& [name, x] : feed) {
      if (isContainer(x) || x.rank() == 0 || x.dim(0).isStatic()) continue;
      if (std::ranges::count(behind, &x.dim(0).value().node()) > 0 && isSame(x.dim(0), rows))
        atOneRow_.substitute(x.dim(0).value(), loss.graph().scalar(1));
    }
  }

  /// Of a tensor of one element: a scalar if all rows share it, and else a vector.
  Value operator()(Value x) {
    const Node& node = x.node();
    if (node.source() != Node::Source::data) return reshape(atOneRow_(x), {});
    if (!readsBatch(x)) return reshape(x, {});
    if (keepsItsNumber(x)) return (*this)(x.operand(0));
    if (x.is(kSum)) return sumOfEachRow(x.operand(0));
    if (!node.op().scalar && !x.is(kStopGradient)) {
      throw NodeError(node.origin(), Error("it is no sum or mean over the rows of the batch, so "
                                           "they have no losses of their own"));
    }
    Values operands = node.inputs();
    for (Value& operand : operands) operand = (*this)(operand);
    if (isMeanOfFixedRows(x)) operands[1] = operands[1] / numberLike(x, rows_);
    return make(node.op(), operands, node.attributes());
  }

 private:
  static bool isSame(Dim a, Dim b) {
    if (a == b || !mayEqual(a, b)) return a == b;
    Graph& graph = (a.isStatic() ? b : a).value().graph();
    return requireConstant(equal(graph.scalar(a), graph.scalar(b))).item<bool>();
  }

  /// The axis that has their size; or else the first, of which they may be the outer part.
  int64_t axisOfRows(Value terms) const {
    const auto* own = std::ranges::find(terms.shape(), rows_);
    return own != terms.shape().end() ? own - terms.shape().begin() : 0;
  }

  Value sumOfEachRow(Value terms) const {
    terms = moveAxis(terms, axisOfRows(terms), 0);
    const Dim each = quotient(terms.shape(), {maxDim(rows_, 1)});
    require((rows_.isStatic() || !terms.dim(0).isStatic()) &&
                isSame(floorDiv(terms.dim(0), maxDim(rows_, 1)) * rows_, terms.dim(0)),
            "it sums a tensor of shape {}, which lacks the rows of the batch",
            toString(terms.shape()));
    return squeeze(sum(reshape(terms, {rows_, each}), {1}), {1});
  }

  /// A fixed count of rows is a number like any other, and shows only in what it divides.
  bool isMeanOfFixedRows(Value x) const {
    if (!rows_.isStatic() || !isScalar(x, Scalar::div)) return false;
    Value total = x.operand(0);
    while (keepsItsNumber(total) || isScalar(total, Scalar::cast)) total = total.operand(0);
    if (!total.is(kSum) || !readsBatch(total) || x.operand(1).node().source() == Node::Source::data)
      return false;
    const auto isDivisor = [&](Dim count) { return equal(x.operand(1), numberLike(x, count)); };
    return requireConstant(isDivisor(rows_) | isDivisor(countOf(total.operand(0).shape())))
        .item<bool>();
  }

  Dim rows_;
  Rewriter atOneRow_;
};

}  // namespace

Value lossOfEachRow(Value loss, Dim rows, const std::map<std::string, Value>& feed) {
  return broadcast(rows == 1 ? loss : RowLosses(loss, rows, feed)(loss), {rows});
}

}  // namespace regrad::train
