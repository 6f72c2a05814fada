#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>
#include <variant>

namespace regrad {

/// A number, or a function of the count of steps taken so far.
class LearningRate {
 public:
  LearningRate(double rate) : at_([rate](std::int64_t) { return rate; }) {}
  template <std::invocable<std::int64_t> Schedule>
    requires(!std::same_as<Schedule, LearningRate>)
  LearningRate(Schedule schedule) : at_(std::move(schedule)) {}

  double operator()(std::int64_t step) const { return at_(step); }

 private:
  std::function<double(std::int64_t)> at_;
};

/// The arithmetic, names and defaults of torch.optim.SGD.
struct SGD {
  LearningRate lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// The arithmetic, names and defaults of torch.optim.AdamW.
struct AdamW {
  LearningRate lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<AdamW, SGD>;

}  // namespace regrad
