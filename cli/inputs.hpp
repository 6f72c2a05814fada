#pragma once

#include <string>
#include <vector>

#include "commands.hpp"

namespace regrad::cli {

enum class Missing { refused, allowed };

/// The arrays that the uses of --input give for a model's inputs, in their types, and prepared as
/// its data was in training. One table or image is read whole.
Tensors readInputs(const SessionCall& call, const std::vector<std::string>& uses,
                   const Model& model, Missing missing);

}  // namespace regrad::cli
