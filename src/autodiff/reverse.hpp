#pragma once

#include <vector>

#include "ir/pattern.hpp"

// Reverse-mode differentiation. A gradient is made of ordinary ops, so it has gradients too.

namespace regrad::autodiff {

/// Goes before a node's origin in that of its gradient.
constexpr std::string_view kGradientOrigin = "the gradient of ";

/// The gradient for each of `wrt`, given the gradients `seeds` of the values `of`. It is absent
/// where nothing flows back. Each gradient rule that is applied is counted under its name.
Values backward(const Values& of, const Values& seeds, const Values& wrt, RuleCounts& counts);

/// For each of `wrt`, whether a chain of differentiable ops leads from it to `of`.
std::vector<bool> influences(Value of, const Values& wrt);

/// Whether the way to a Jacobian may depend on the sizes of a feed, or must serve all.
enum class Sizes { observed, guessed };

/// `results`, with each request for a derivative behind them replaced by what it asks for.
/// A gradient that is zero for lack of any dependence adds a line to `warnings`.
Values resolveGradients(const Values& results, RuleCounts& counts,
                        std::vector<std::string>& warnings, Sizes sizes = Sizes::observed);

}  // namespace regrad::autodiff
