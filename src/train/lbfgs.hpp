#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/function_ref.hpp"
#include "regrad/optimizers.hpp"

// L-BFGS on one vector of all weights, in float64.

namespace regrad::train {

using Vector = std::vector<double>;

/// What it carries from step to step. Copies share the pairs.
struct LbfgsMemory {
  /// A move of the weights, and the change in the gradient that came with it.
  struct Pair {
    Pair(Vector move, Vector change);
    Vector s, y;
    double ys;
  };
  std::deque<std::shared_ptr<const Pair>> pairs;  ///< the oldest first
  /// The last iteration's move, and the gradient before it. They are empty until there is one.
  Vector move, gradient;
};

/// The loss is infinite where it or the gradient is not finite.
struct LossAndGradient {
  double loss;
  Vector gradient;
};

/// One step of torch.optim.LBFGS from `x`, where the function is `first`. Returns the new `x`.
Vector lbfgsStep(const LBFGS& settings, double lr, Vector x, LossAndGradient first,
                 FunctionRef<LossAndGradient(const Vector&)> evaluate, LbfgsMemory& memory);

}  // namespace regrad::train
