#include "runtime/compiler.hpp"

#include "autodiff/reverse.hpp"
#include "base/forced_paths.hpp"
#include "ops/derivatives.hpp"
#include "ops/resize.hpp"
#include "patterns/added.hpp"
#include "patterns/fused_loss.hpp"
#include "patterns/held_in_16_bits.hpp"
#include "patterns/narrowing.hpp"
#include "patterns/quantized.hpp"
#include "patterns/tables.hpp"
#include "plan/loops.hpp"
#include "plan/uses.hpp"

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

/// The body of `scan`, whose shapes are static, in the graph of `copy`. That outlives the plan that
/// first asks for it, so it is not made by a Rewriter, and borrows nothing.
void copyBody(const Node& scan, plan::PlannedBody& copy) {
  const ops::ScanBody& body = ops::bodyOf(scan);
  ValueMap<Value> twins;
  for (size_t i = 0; i < body.sizes.size(); ++i)
    twins[body.sizes[i]] = copy.graph.scalar(scan.dims()[1 + i]);
  Values parameters = body.parameters.all();
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    Type type = scan.input(i).type();
    if (std::ssize(type.shape) > parameters[i].rank()) type.shape.erase(type.shape.begin());
    const Value twin = copy.graph.input({InputKey::Kind::handed, "", {i}}, type);
    twins[std::exchange(parameters[i], twin)] = twin;
  }
  const auto isCopied = [&](const Node& node) {
    return static_cast<bool>(twins.of(node.output()));
  };
  for (const Node* node : nodesBehind(body.results, isCopied)) {
    Values inputs = node->inputs();
    for (Value& input : inputs) input = twins.of(input);
    Shape dims = node->dims();
    for (Dim& dim : dims) {
      if (!dim.isStatic()) dim = Dim(twins.of(dim.value()));
    }
    const Values results = copy.graph.within(node->origin(), [&] {
      return copy.graph.add(node->op(), inputs, node->attributes(), dims);
    });
    for (int i = 0; i < std::ssize(results); ++i) twins[node->output(i)] = results[i];
  }
  copy.parameters = body.split(parameters);
  copy.options = body.options;
  for (const Value result : body.results) copy.results.push_back(twins.of(result));
}

}  // namespace

Compiler::Compiler(const Patterns& chosen, const plan::Backend& backend)
    : backend_(backend),
      choices_{chosen.enabled(std::string(kFusionName)), chosen.enabled(std::string(kSlabsName))},
      narrow_(chosen.enabled(std::string(rewrites::kNarrowingName))),
      fusesLosses_(chosen.enabled(std::string(rewrites::kFusedLossName)) &&
                   backend.capabilities().runsSlabs),
      holds_(chosen.enabled(std::string(rewrites::kHoldingName))) {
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
                                    onMatrixUnits({tiledAttention(hasKernel)}),
                                    {sharedHeads(hasKernel), maskAsRule(hasKernel), late}});
}

plan::Computation Compiler::prepare(const plan::Computation& lowered, RuleCounts& counts,
                                    std::vector<std::string>& warnings) const {
  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(&backend_));
  Values values = lowered.values();
  if (values.empty()) return lowered;
  Graph& graph = values[0].graph();
  for (const PatternSet* patterns : {&onCodes_, &recognise_, &simplify_})
    values = Rewriter(graph, ops::intoLoops(patterns->rule(counts)))(values);
  if (narrow_) values = rewrites::narrowToRowsRead(values, counts);
  return lowered.with(autodiff::resolveGradients(values, counts, warnings));
}

plan::Computation Compiler::specialize(const plan::Computation& prepared,
                                       const std::vector<const Node*>& nodes,
                                       const std::vector<std::pair<Value, Value>>& known,
                                       Graph& target, RuleCounts& counts) const {
  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(&backend_));
  // Each of these passes writes a graph of its own.
  std::optional<Graph> unfused, wide;
  if (fusesLosses_ && rewrites::hasManyClasses(nodes)) unfused.emplace();
  if (rewrites::hasMixedPrecision(nodes)) wide.emplace();
  Graph& second = wide ? *wide : target;
  Graph& first = unfused ? *unfused : second;
  Rewriter rewriter(first, optimiser(counts));
  rewriter.makeDimsStatic();
  for (const auto& [from, to] : known)
    rewriter.substitute(from, &first != &target ? twinIn(first, to) : to);
  Values values = rewriter(prepared.values(), nodes);
  if (unfused) values = rewrites::withFusedLosses(values, second, optimiser(counts), counts);
  return wide ? heldIn16Bits(prepared.with(values), target, holds_, counts) : prepared.with(values);
}

plan::Computation Compiler::heldIn16Bits(const plan::Computation& wide, Graph& target, bool holds,
                                         RuleCounts& counts) const {
  using rewrites::Stage;
  const plan::Uses uses(wide);
  const auto turn = std::ranges::find_if(uses.nodes(), [](const Node* node) {
    return node->origin() && node->origin()->starts_with(autodiff::kGradientOrigin) &&
           node->source() == Node::Source::data;
  });
  const auto stageOf = [&](const Node& node) {
    if (turn == uses.nodes().end() || node.id() < (*turn)->id()) return Stage::forward;
    return uses.isForResults(node) ? Stage::backward : Stage::update;
  };
  const rewrites::Holding options{stageOf, holds, !backend_.capabilities().roundsOperands};
  return wide.with(rewrites::heldIn16Bits(wide.values(), target, options, counts));
}

Rewriter::Rule Compiler::optimiser(RuleCounts& counts) const {
  return [this, &counts, patterns = optimise_.rule(counts)](const Node& node) {
    return node.is(ops::kScan) ? specializeLoop(node, counts) : patterns(node);
  };
}

Replacement Compiler::specializeLoop(const Node& node, RuleCounts& counts) const {
  if (plan::plannedBodyOf(node) != nullptr) return std::nullopt;
  const ops::ScanBody& body = ops::bodyOf(node);
  if (!body.options.stops && (ops::tripsOf(node).get() <= 1 || !backend_.hasKernel(node)))
    return ops::unrolled(node);

  std::erase_if(body.compiled, [](const auto& entry) { return entry.second.expired(); });
  Ints sizes = sizesOf(node.dims());
  sizes.erase(sizes.begin());
  auto known = std::static_pointer_cast<const plan::PlannedBody>(body.compiled[sizes].lock());
  if (!known) {
    const auto planned = std::make_shared<plan::PlannedBody>();
    copyBody(node, *planned);
    Rewriter rewriter(planned->graph, optimiser(planned->counts));
    rewriter.makeDimsStatic();
    Values& results = planned->results = rewriter(planned->results);
    if (!backend_.capabilities().roundsOperands &&
        rewrites::hasMixedPrecision(nodesBehind(results)))
      results = heldIn16Bits({results}, planned->graph, false, planned->counts).results;
    const Values& state = planned->parameters.state;
    plan::Computation trip{{results.begin() + std::ssize(state), results.end()}};
    for (size_t i = 0; i < state.size(); ++i) {
      if (results[i] != state[i]) trip.updates.push_back({state[i], results[i]});
    }
    planned->plan.emplace(plan(trip, planned->counts));
    body.compiled[sizes] = known = planned;
  }
  for (const auto& [name, count] : known->counts) counts[name] += count;
  return node.graph().add(ops::kScan, node.inputs(), {{"body", known}}, {ops::tripsOf(node)});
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
