#pragma once

#include <set>
#include <string>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// The weights of the layers that end the model by projecting onto its vocabulary or its classes.
/// The last layer of an encoder is none: it adds to what earlier layers made, or keeps its width.
std::set<std::string> headWeights(const File& file);

}  // namespace regrad::onnx
