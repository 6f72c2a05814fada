#pragma once

#include <map>

#include "ir/graph.hpp"
#include "onnx/format/file.hpp"
#include "regrad/builder.hpp"

// A decoder needs only its tokens. Without the rest, its caches are empty, its mask hides nothing,
// and its positions count the tokens that the mask shows.

namespace regrad {

/// The inputs that may be left out: none, unless the model is a decoder.
onnx::Names inputsWithDefaults(const onnx::File& file);

/// Adds those of them that `given` lacks.
void addDefaultInputs(const onnx::File& file, std::map<std::string, Expression>& given);
void addDefaultInputs(const onnx::File& file, std::map<std::string, Value>& given);

}  // namespace regrad
