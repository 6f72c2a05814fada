#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "regrad/schedules.hpp"

// All but LAMB have the arithmetic, names and defaults of their namesakes in torch.optim.

#pragma GCC visibility push(default)
namespace regrad {

struct SGD {
  LearningRate lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adam {
  LearningRate lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};

struct AdamW {
  LearningRate lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};

/// Updates only the rows of an embedding table that were looked up. Weights that are not such
/// tables are updated by Adam, with the same settings.
struct SparseAdam {
  LearningRate lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
};

struct Adamax {
  LearningRate lr = 2e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
};

struct Adagrad {
  LearningRate lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

struct Adadelta {
  LearningRate lr = 1.0;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};

struct RMSprop {
  LearningRate lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

/// Weights that are not matrices are updated by AdamW, with the same rate and decay.
struct Muon {
  LearningRate lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  std::array<double, 3> ns_coefficients = {3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  std::int64_t ns_steps = 5;
  std::string adjust_lr_fn = "original";  ///< or "match_rms_adamw"
};

/// Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020).
struct LAMB {
  LearningRate lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 1e-2;
};

/// A quasi-Newton method, for small problems whose data is one batch. A step makes up to `max_iter`
/// iterations on its batch.
struct LBFGS {
  LearningRate lr = 1.0;
  std::int64_t max_iter = 20;
  std::optional<std::int64_t> max_eval{};  ///< of the loss, in a step; by default 1.25 max_iter
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  std::int64_t history_size = 100;
  std::optional<std::string> line_search_fn{};  ///< or "strong_wolfe"
};

using Optimizer = std::variant<AdamW, SGD, Adam, Adamax, Adagrad, Adadelta, RMSprop, Muon, LAMB,
                               SparseAdam, LBFGS>;

/// Settings for some of the weights, in place of those of the session's optimizer.
struct WeightGroup {
  std::vector<std::string> weights;  ///< names or globs, as in `train`
  std::optional<LearningRate> lr{};  ///< a rate of its own, which `set_lr` leaves alone
  double lr_scale = 1;
  std::optional<double> weight_decay{};
  std::optional<Optimizer> optimizer{};  ///< another one altogether, with its own rate
};

/// A running average of the weights, which `run`, `evaluate` and the saved model then use.
struct Average {
  /// Of an exponential average. Without it, all updates count the same.
  std::optional<double> decay{};
  std::int64_t start = 0;  ///< the updates to leave out
};

}  // namespace regrad
#pragma GCC visibility pop
