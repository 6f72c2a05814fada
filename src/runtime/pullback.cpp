#include "runtime/pullback.hpp"

#include <algorithm>
#include <unordered_set>

#include "autodiff/reverse.hpp"
#include "base/dtype.hpp"
#include "ir/value_map.hpp"
#include "ops/host.hpp"
#include "plan/views.hpp"

namespace regrad {
namespace {

int64_t axesAboveOne(Value x) {
  return std::ranges::count_if(x.shape(), [](Dim size) { return size != 1; });
}

/// Whether `node` only spreads smaller tensors out, as the ops of a mask do. Making that again
/// costs less than keeping it, and lets patterns see how it is made.
bool spreads(const Node& node, const ValueMap<bool>& isSpread) {
  if (plan::isView(node)) return node.is(ops::kBroadcast) || isSpread.of(node.input(0));
  return node.op().scalar && std::ranges::all_of(node.inputs(), [&](Value x) {
           return x.node().source() != Node::Source::data || isSpread.of(x) ||
                  axesAboveOne(x) < axesAboveOne(node.output());
         });
}

/// What `backward` reads of the nodes behind `forward`. All that could not be computed again is
/// among it, read or not, so that any other backward pass can make what it lacks.
Values valuesToKeep(const Values& forward, const Values& backward, const Values& lasting) {
  Values kept;
  std::unordered_set<Value> seen(lasting.begin(), lasting.end());
  const auto keep = [&](Value value) {
    if (value.node().source() == Node::Source::data && seen.insert(value).second)
      kept.push_back(value);
  };
  std::unordered_set<const Node*> activations;
  ValueMap<bool> isSpread;
  for (const Node* node : nodesBehind(forward)) {
    if (node->source() != Node::Source::data) continue;
    for (const Dim dim : node->dims()) {
      if (!dim.isStatic()) keep(dim.value());
    }
    if (node->is(kInput) || node->is(ops::kHostResult)) keep(node->output());
    isSpread[node->output()] = spreads(*node, isSpread);
    if (!isSpread.of(node->output()) && !plan::isView(*node)) activations.insert(node);
  }
  std::ignore = nodesBehind(backward, [&](const Node& node) {
    if (!activations.contains(&node)) return false;
    if (!node.is(ops::kHostCall)) std::ranges::for_each(node.outputs(), keep);
    return true;
  });
  return kept;
}

}  // namespace

Pullback::Pullback(Runtime& runtime, const plan::Computation& forward,
                   const std::vector<ResultKey>& keys, std::shared_ptr<const BackwardRule> rule)
    : runtime_(runtime), rule_(std::move(rule)) {
  Names all;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Value result = forward.results[i];
    if (keys[i].isInternal || !isFloat(result.dtype()) || results_.contains(keys[i].name)) continue;
    results_[keys[i].name] = {result, result.graph().standIn(result.type())};
    all.push_back(keys[i].name);
  }
  RuleCounts counts;
  kept_ = valuesToKeep(forward.values(), differentiate(all, counts).computation.results,
                       rule_->lasting);
}

Outputs Pullback::differentiate(const Names& results, RuleCounts& counts) const {
  Values of, gradients;
  for (const std::string& name : results) {
    of.push_back(results_.at(name).result);
    gradients.push_back(results_.at(name).gradient);
  }
  Outputs outputs = rule_->build(of, gradients, counts);
  // A custom gradient may ask for derivatives of its own.
  std::vector<std::string> warnings;
  outputs.computation.results =
      autodiff::resolveGradients(outputs.computation.results, counts, warnings);
  for (const std::string& warning : warnings) runtime_.warn(warning);
  return outputs;
}

Pullback::Pass& Pullback::passFor(const Names& results) {
  if (const auto found = passes_.find(results); found != passes_.end()) return found->second;
  RuleCounts counts;
  const Outputs outputs = differentiate(results, counts);
  Values given = kept_;
  for (const std::string& name : results) given.push_back(results_.at(name).gradient);
  Segments segments(runtime_, outputs.computation, outputs.keys, counts, given);
  return passes_.emplace(results, Pass{outputs.keys, std::move(segments)}).first->second;
}

Run Pullback::run(const Tape& tape, const Feed& gradients, const Feed& lasting) {
  Names results;
  Arguments arguments{lasting, tape.symbols};
  arguments.given.assign(tape.kept.begin(), tape.kept.end());
  for (const auto& [name, gradient] : gradients) {
    results.push_back(name);
    arguments.given.push_back(gradient);
  }
  Pass& pass = passFor(results);
  Run run = pass.segments.run(arguments);
  for (size_t i = 0; const ResultKey& key : pass.keys)
    (key.isInternal ? run.internal : run.results).emplace(key.name, run.leaves[i++]);
  return run;
}

}  // namespace regrad
