#pragma once

#include <string>
#include <vector>

#include "ir/pattern.hpp"
#include "plan/planner.hpp"
#include "regrad/patterns.hpp"

namespace regrad {

/// The planner's fusion and slabs, which are switched and counted like patterns.
constexpr std::string_view kFusionName = "FuseElementwise";
constexpr std::string_view kSlabsName = "RunInSlabs";

/// The passes between a lowered model and a plan, with the user's choice of patterns.
class Compiler {
 public:
  Compiler(const Patterns& chosen, const plan::Backend& backend);

  /// Once for a graph, with its dynamic axes symbolic: recognises, simplifies and differentiates.
  plan::Computation prepare(const plan::Computation& lowered, RuleCounts& counts,
                            std::vector<std::string>& warnings) const;

  /// Once for each shape: rebuilds the computation in `target`, with values of that graph in place
  /// of the `known` ones, which include all sizes, and optimises it as a whole. `nodes` are those
  /// between the known values and the computation's, oldest first.
  plan::Computation specialize(const plan::Computation& prepared,
                               const std::vector<const Node*>& nodes,
                               const std::vector<std::pair<Value, Value>>& known, Graph& target,
                               RuleCounts& counts) const;

  plan::Plan plan(const plan::Computation& specialized, RuleCounts& counts) const;

 private:
  /// The rule that specialises nodes of static shapes.
  Rewriter::Rule optimiser(RuleCounts& counts) const;
  Replacement specializeLoop(const Node& node, RuleCounts& counts) const;
  plan::Computation heldIn16Bits(const plan::Computation& wide, Graph& target, bool holds,
                                 RuleCounts& counts) const;

  const plan::Backend& backend_;
  plan::Choices choices_;
  bool narrow_;
  bool fusesLosses_;
  bool holds_;
  PatternSet onCodes_;
  PatternSet recognise_;
  PatternSet simplify_;
  PatternSet optimise_;
};

}  // namespace regrad
