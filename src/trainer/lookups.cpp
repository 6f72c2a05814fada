#include "trainer/lookups.hpp"

#include <unordered_map>

#include "autodiff/reverse.hpp"
#include "ops/ops.hpp"
#include "ops/table_rows.hpp"

namespace regrad {
namespace {

/// `x` with `number` added to each row as often as `indices` name it.
Value withAddedToRows(Value x, Value indices, double number) {
  Shape picked = x.shape();
  picked[0] = indices.dim(0);
  return ops::scatter(x, indices, ops::full(x.graph(), picked, number, x.dtype()), 0,
                      ops::Combine::add);
}

}  // namespace

Values lookupsOf(Value loss, const Values& tables) {
  std::unordered_map<Value, size_t> tableOf;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i]) tableOf[tables[i]] = i;
  }
  Values lookups(tables.size());
  if (tableOf.empty()) return lookups;

  Values reads;
  std::vector<size_t> tablesRead;
  for (const Node* node : nodesBehind({loss})) {
    for (const Value input : node->inputs()) {
      const auto found = tableOf.find(input);
      if (found == tableOf.end() || node->is(ops::kStopGradient)) continue;
      const size_t table = found->second;
      if (node->is(ops::kTag) || (node->op().scalar == Scalar::cast && isFloat(node->dtype()))) {
        tableOf[node->output()] = table;
        continue;
      }
      for (const Value output : node->outputs()) reads.push_back(output);
      tablesRead.resize(reads.size(), table);
    }
  }

  const std::vector<bool> counts = autodiff::influences(loss, reads);
  std::vector<Values> lists(tables.size());
  std::vector<bool> isDense(tables.size());
  for (size_t i = 0; i < reads.size(); ++i) {
    if (!counts[i]) continue;
    if (reads[i].is(ops::kGather) && ops::picksRows(reads[i].node())) {
      lists[tablesRead[i]].push_back(ops::cast(reads[i].operand(1), DType::int64));
    } else {
      isDense[tablesRead[i]] = true;
    }
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    if (!isDense[i] && !lists[i].empty()) lookups[i] = ops::concat(lists[i], 0);
  }
  return lookups;
}

Value timesLookedUp(Value table, Value indices) {
  Shape column = indices.shape();
  column[0] = table.dim(0);
  const Value zeros = ops::full(table.graph(), column, 0, table.dtype());
  return ops::takeRows(withAddedToRows(zeros, indices, 1), indices);
}

Value countedOnce(Value rows, Value gradient, Value indices) {
  Graph& graph = rows.graph();
  const Value isWhole = ops::equal(graph.scalar(rows.dim(0)), graph.scalar(gradient.dim(0)));
  return rows / ops::select(isWhole, 1, ops::sqrt(timesLookedUp(gradient, indices)));
}

Value nonZeroRows(Value gradient) {
  return ops::reduceMax(ops::abs(gradient), sequence(1, gradient.rank())) > 0;
}

// Its square is zero in float32, and it stays a normal number when it is divided by a count.
Value withRowsMarked(Value gradient, Value indices) {
  return withAddedToRows(gradient, indices, 1e-28);
}

}  // namespace regrad
