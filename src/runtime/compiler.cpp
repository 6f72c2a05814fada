#include "runtime/compiler.hpp"

#include "autodiff/reverse.hpp"
#include "base/forced_paths.hpp"
#include "ops/derivatives.hpp"
#include "ops/resize.hpp"
#include "patterns/added.hpp"
#include "patterns/fused_loss.hpp"
#include "patterns/narrowing.hpp"
#include "patterns/quantized.hpp"
#include "patterns/tables.hpp"

namespace regrad {
namespace {

PatternSet enabledAmong(const Patterns& chosen,
                        std::initializer_list<std::vector<Pattern>> tables) {
  std::vector<Pattern> enabled;
  for (const std::vector<Pattern>& table : tables) {
    for (const Pattern& pattern : table) {
      if (chosen.enabled(std::string(pattern.name))) enabled.push_back(pattern);
    }
  }
  return PatternSet(std::move(enabled));
}

/// Of a constant or an input. A Rewriter would have the two graphs keep each other's memory.
Value twinIn(Graph& graph, Value leaf) {
  return leaf.is(kConstant) ? graph.constant(*leaf.constant())
                            : graph.input(InputKey::of(leaf.node()), leaf.type());
}

}  // namespace

Compiler::Compiler(const Patterns& chosen, const plan::Backend& backend)
    : backend_(backend),
      choices_{chosen.enabled(std::string(kFusionName)), chosen.enabled(std::string(kSlabsName))},
      narrow_(chosen.enabled(std::string(rewrites::kNarrowingName))),
      fusesLosses_(chosen.enabled(std::string(rewrites::kFusedLossName)) &&
                   backend.capabilities().runsSlabs) {
  using namespace rewrites;
  // A resize is expanded before it is differentiated, so that its pieces stay channels-last.
  const Pattern early =
      expansion([](const Node& node) { return node.is(ops::kResize) || node.is(ops::kUpsample); });
  const Pattern late = expansion([&backend](const Node& node) { return !backend.hasKernel(node); });
  const auto hasKernel = [&backend](const Node& node) { return backend.hasKernel(node); };
  const auto onMatrixUnits = [&](const std::vector<Pattern>& table) {
    return backend.capabilities().hasMatrixUnits ? table : std::vector<Pattern>();
  };
  onCodes_ = enabledAmong(chosen, {{productsOnCodes()}});
  recognise_ = enabledAmong(chosen, {added(), algebra(), convolutions(), recognition()});
  simplify_ = enabledAmong(chosen, {algebra(),
                                    convolutions(),
                                    deviations(),
                                    layout(),
                                    pools(),
                                    onMatrixUnits(flatProducts()),
                                    {early}});
  optimise_ = enabledAmong(chosen, {algebra(Phase::forOneShape),
                                    convolutions(),
                                    layout(),
                                    poolGradients(),
                                    lookups(),
                                    {roundedActivations()},
                                    onMatrixUnits(paddedProducts()),
                                    onMatrixUnits(lateWidening()),
                                    {sharedHeads(hasKernel), maskAsRule(hasKernel), late}});
}

plan::Computation Compiler::prepare(const plan::Computation& lowered, RuleCounts& counts,
                                    std::vector<std::string>& warnings) const {
  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(&backend_));
  Values values = lowered.values();
  if (values.empty()) return lowered;
  Graph& graph = values[0].graph();
  values = Rewriter(graph, onCodes_.rule(counts))(values);
  values = Rewriter(graph, recognise_.rule(counts))(values);
  values = Rewriter(graph, simplify_.rule(counts))(values);
  if (narrow_) values = rewrites::narrowToRowsRead(values, counts);
  return lowered.with(autodiff::resolveGradients(values, counts, warnings));
}

plan::Computation Compiler::specialize(const plan::Computation& prepared,
                                       const std::vector<const Node*>& nodes,
                                       const std::vector<std::pair<Value, Value>>& known,
                                       Graph& target, RuleCounts& counts) const {
  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(&backend_));
  std::optional<Graph> unfused;
  if (fusesLosses_ && rewrites::hasManyClasses(nodes)) unfused.emplace();
  Rewriter rewriter(unfused ? *unfused : target, optimise_.rule(counts));
  rewriter.makeDimsStatic();
  for (const auto& [from, to] : known)
    rewriter.substitute(from, unfused ? twinIn(*unfused, to) : to);
  const Values values = rewriter(prepared.values(), nodes);
  return prepared.with(
      unfused ? rewrites::withFusedLosses(values, target, optimise_.rule(counts), counts) : values);
}

plan::Plan Compiler::plan(const plan::Computation& specialized, RuleCounts& counts) const {
  plan::Plan plan = plan::makePlan(specialized, backend_, choices_);
  for (const plan::Step& step : plan.steps) {
    if (step.nodes.size() > 1) ++counts[std::string(kFusionName)];
    if (step.slabs) ++counts[std::string(kSlabsName)];
  }
  return plan;
}

}  // namespace regrad
