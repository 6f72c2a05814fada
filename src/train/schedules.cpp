#include "regrad/schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"

namespace regrad {
namespace {

/// The share of the way from `begin` to `end` that `step` has come, in [0, 1].
double shareOf(double step, double begin, double end) {
  return step >= end ? 1 : std::max(step - begin, 0.0) / (end - begin);
}

/// From 0 to 1 along half a cosine.
double eased(double share) { return (1 - std::cos(std::numbers::pi * share)) / 2; }

LearningRate decay(double lr, int64_t steps, const DecayOptions& options, double (*ease)(double)) {
  require(steps >= 1, "steps must be at least 1, not {}", steps);
  require(options.warmup >= 0 && options.warmup <= steps,
          "warmup must be from 0 to the {} steps, not {}", steps, options.warmup);
  const auto falling = [=](int64_t step) {
    return std::lerp(lr, options.final_lr, ease(shareOf(step, options.warmup, steps)));
  };
  return Warmup(falling, options.warmup);
}

}  // namespace

LearningRate Warmup(LearningRate lr, int64_t steps) {
  require(steps >= 0, "steps must be at least 0, not {}", steps);
  return [lr = std::move(lr), steps](int64_t step) { return lr(step) * shareOf(step, 0, steps); };
}

LearningRate Cosine(double lr, int64_t steps, const DecayOptions& options) {
  return decay(lr, steps, options, eased);
}

LearningRate Linear(double lr, int64_t steps, const DecayOptions& options) {
  return decay(lr, steps, options, [](double share) { return share; });
}

LearningRate Step(double lr, int64_t step_size, double gamma) {
  require(step_size >= 1, "step_size must be at least 1, not {}", step_size);
  return [=](int64_t step) {
    const int64_t drops = step / step_size;
    return lr * std::pow(gamma, drops);
  };
}

LearningRate OneCycle(double max_lr, int64_t steps, const OneCycleOptions& options) {
  require(steps >= 1, "steps must be at least 1, not {}", steps);
  require(options.pct_start >= 0 && options.pct_start <= 1, "pct_start must be from 0 to 1, not {}",
          options.pct_start);
  require(options.div_factor > 0 && options.final_div_factor > 0,
          "div_factor and final_div_factor must be above 0");
  const double first = max_lr / options.div_factor;
  const double last = first / options.final_div_factor;
  const double peak = options.pct_start * steps - 1;
  return [=](int64_t step) {
    if (step <= peak) return std::lerp(first, max_lr, eased(shareOf(step, 0, peak)));
    return std::lerp(max_lr, last, eased(shareOf(step, peak, steps - 1)));
  };
}

}  // namespace regrad
