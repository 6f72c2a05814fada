#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The model with standard nodes in place of ai.onnx.ml's LinearRegressor and LinearClassifier,
/// whose coefficients are attributes; null where it has none. One with the transform PROBIT or
/// SOFTMAX_ZERO stays as it is.
std::shared_ptr<const File> withLinearModelsSpelledOut(const File& file);

}  // namespace regrad::onnx
