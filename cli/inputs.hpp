#pragma once

#include <optional>
#include <string>
#include <vector>

#include "regrad/model.hpp"

namespace regrad::cli {

enum class Missing { refused, allowed };

/// The arrays that the uses of --input give for a model's `inputs`, in their types.
Tensors readInputs(const std::vector<std::string>& uses, std::optional<double> scale,
                   const std::vector<TensorInfo>& inputs, Missing missing);

}  // namespace regrad::cli
