#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#pragma GCC visibility push(default)
namespace regrad {

/// A number, or a function of the count of updates made so far.
class LearningRate {
 public:
  LearningRate(double rate) : constant_(rate) {}
  template <std::invocable<std::int64_t> Schedule>
    requires(!std::same_as<Schedule, LearningRate>)
  LearningRate(Schedule schedule) : at_(std::move(schedule)) {}

  double operator()(std::int64_t step) const { return constant_ ? *constant_ : at_(step); }
  /// The number, where it is one.
  std::optional<double> constant() const { return constant_; }

 private:
  std::optional<double> constant_;
  std::function<double(std::int64_t)> at_;
};

struct DecayOptions {
  std::int64_t warmup = 0;  ///< the first of the steps, over which the rate rises from 0
  double final_lr = 0;
};

struct OneCycleOptions {
  double pct_start = 0.3;
  double div_factor = 25;
  double final_div_factor = 1e4;
};

/// `lr`, scaled by a factor that rises in a line from 0 to 1 over the first `steps`.
LearningRate Warmup(LearningRate lr, std::int64_t steps);
/// These two fall from `lr` at the end of the warm-up to `final_lr` at `steps`, and stay there.
LearningRate Cosine(double lr, std::int64_t steps, const DecayOptions& options = {});
LearningRate Linear(double lr, std::int64_t steps, const DecayOptions& options = {});
/// As PyTorch's StepLR: times `gamma` after every `step_size` steps.
LearningRate Step(double lr, std::int64_t step_size, double gamma = 0.1);
/// The rates of PyTorch's OneCycleLR. The momentum stays as it is.
LearningRate OneCycle(double max_lr, std::int64_t steps, const OneCycleOptions& options = {});

}  // namespace regrad
#pragma GCC visibility pop
