#pragma once

#include "generate/probe.hpp"

// What a lowered model says of the lengths that it takes.

namespace regrad::generate {

/// The most tokens for which the tables behind `result` have positions.
std::optional<int64_t> contextOf(Value result, const Lengths& lengths);

/// How many tokens there are: those that `logits` score, or the rows of a larger embedding.
std::optional<int64_t> vocabularyOf(Value logits, const Lengths& lengths);

/// The number of tokens at which one of the branches' `conditions` turns, as where a model changes
/// to the rotations for long texts.
std::optional<int64_t> turningPoint(const Values& conditions, const Lengths& lengths);

}  // namespace regrad::generate
