#pragma once

#include <optional>
#include <string>
#include <vector>

#include "regrad/model.hpp"

namespace regrad::cli {

/// `conform`, with a line on standard error for what it did, where `source` stands for the array.
/// A shape that cannot be suited stays, for the session to refuse.
Tensor adapt(const std::string& source, const Tensor& array, const TensorInfo& wanted,
             std::optional<double> scale);

/// Throws if `scale` is given and would change none of `inputs`.
void checkScaleApplies(std::optional<double> scale, const std::vector<TensorInfo>& inputs);

}  // namespace regrad::cli
