#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/format/file.hpp"
#include "regrad/dataset.hpp"

namespace regrad {

/// Follows each column of the inputs to the encoders and imputers that read it. Inputs that reach
/// none are left out.
std::map<std::string, std::vector<FeatureInfo>> featuresOfInputs(const onnx::File& file);

}  // namespace regrad
