#include "adapt.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "regrad/dataset.hpp"
#include "regrad/error.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {

Tensor adapt(const std::string& source, const Tensor& array, const TensorInfo& wanted,
             std::optional<double> scale) {
  Tensor result;
  try {
    result = conform(array, wanted, scale.value_or(1));
  } catch (const Error& error) {
    throw Error(
        fmt::format("{} must become {}: {}", source, dtype_name(wanted.dtype), error.what()));
  }
  std::vector<std::string> done;
  if (array.dtype() != result.dtype()) {
    done.push_back(fmt::format("converted from {} to {}", dtype_name(array.dtype()),
                               dtype_name(result.dtype())));
  }
  if (scale && isFloating(result.dtype())) done.push_back(fmt::format("scaled by {:g}", *scale));
  if (array.shape() != result.shape()) {
    done.push_back(
        fmt::format("reshaped from {} to {}", shapeText(array.shape()), shapeText(result.shape())));
  }
  if (!done.empty()) note(fmt::format("{}: {}", source, fmt::join(done, ", ")));
  return result;
}

void checkScaleApplies(std::optional<double> scale, const std::vector<TensorInfo>& inputs) {
  if (scale && std::ranges::none_of(inputs, isFloating, &TensorInfo::dtype)) {
    throw WrongCall("--scale multiplies floating inputs, and this model has none");
  }
}

}  // namespace regrad::cli
