#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "regrad/model.hpp"

// Brings an array from a file to the type and shape that a model declares.

namespace regrad::cli {

using Shape = std::vector<std::int64_t>;

/// `shape`, if its rows suit `wanted`; or what it becomes, where the rows differ only by axes of
/// size 1 or by flattening. The first axis is left to the session.
std::optional<Shape> suitedShape(const Shape& shape, const TensorInfo& wanted);

/// Converts, reshapes and scales as far as needed, and says so on standard error, where `source`
/// stands for the array. A shape that cannot be suited stays, for the session to refuse.
Tensor adapt(const std::string& source, const Tensor& array, const TensorInfo& wanted,
             std::optional<double> scale);

/// Throws if `scale` is given and would change none of `inputs`.
void checkScaleApplies(std::optional<double> scale, const std::vector<TensorInfo>& inputs);

}  // namespace regrad::cli
