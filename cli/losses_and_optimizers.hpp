#pragma once

#include <string>
#include <vector>

#include "regrad/training.hpp"
#include "train_call.hpp"

// The losses and optimizers that flags can name.

namespace regrad::cli {

/// "cross_entropy, mse, ...".
std::string lossNames();
/// CrossEntropy, cross-entropy and cross_entropy are one name. Gives it as `lossNames` spells it.
std::optional<std::string> knownLoss(const std::string& name);
/// `name` is one that `knownLoss` gave.
Loss lossOf(const std::string& name, const std::string& prediction, const std::string& target,
            const TrainCall& call);

std::vector<std::string> optimizerNames();
/// Its schedule spans `updates`.
Optimizer optimizerOf(const OptimizerCall& call, std::int64_t updates);

}  // namespace regrad::cli
