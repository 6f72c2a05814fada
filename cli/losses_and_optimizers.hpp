#pragma once

#include <string>
#include <vector>

#include "regrad/training.hpp"
#include "train_call.hpp"

// The losses and optimizers that flags can name.

namespace regrad::cli {

/// "cross_entropy, mse, ...".
std::string lossNames();
/// CrossEntropy, cross-entropy and cross_entropy are one name. The loss names no tensor.
std::optional<Loss> lossNamed(const std::string& name, const Model& model,
                              std::optional<std::int64_t> ignore_index);
/// With what the flags add to it. Throws where it cannot take that.
Loss adjusted(const Loss& loss, std::optional<std::int64_t> ignore_index,
              std::optional<double> label_smoothing);
/// "cross_entropy of 'y'".
std::string describe(const Loss& loss);

std::vector<std::string> optimizerNames();
/// Its schedule spans `updates`.
Optimizer optimizerOf(const OptimizerCall& call, std::int64_t updates);

}  // namespace regrad::cli
