#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.hpp"

namespace regrad::train {

/// A function at distance `t` along a line. Where it is not finite, the loss is infinite and the
/// slope is NaN.
struct LinePoint {
  double t;
  double loss;
  double slope;
  std::vector<double> gradient;
};

/// Looks for a point that meets the strong Wolfe conditions, by algorithms 3.5 and 3.6 of Nocedal
/// and Wright with the safeguards of torch.optim.LBFGS. It tries `t` first, and then at most
/// `mostTries` more. `reach` is how far the fastest element moves per unit of t.
LinePoint strongWolfe(FunctionRef<LinePoint(double)> at, const LinePoint& start, double t,
                      double reach, int64_t mostTries);

}  // namespace regrad::train
