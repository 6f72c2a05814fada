#pragma once

#include "ir/graph.hpp"

// Tells probabilities from logits by how they are computed, and finds the way back.

namespace regrad::train {

enum class Probabilities {
  none,
  independent,  ///< each for itself, as a sigmoid gives them
  shared,       ///< of classes that exclude each other, as a softmax gives them
};

/// Whether `y` comes from a softmax or a sigmoid, by arithmetic that keeps it between 0 and 1.
Probabilities probabilitiesIn(Value y);
bool isLogSoftmax(Value y);
/// Whether it comes straight from a product or a convolution, and so is not normalised.
bool isLinear(Value y);

// Each of these takes probabilities, and gives at least float32. Where it can, it reads what they
// were made from, which keeps its digits where they have rounded to 0 or 1.

Value logOf(Value p);
/// The logarithms, give or take a number for each row.
Value logitsOf(Value p);
/// log(p / (1 - p)).
Value logOddsOf(Value p);

/// log(1 + exp(x)).
Value softplus(Value x);

}  // namespace regrad::train
