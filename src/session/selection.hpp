#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/file.hpp"

namespace regrad::session {

/// The initializers to train: those that `train` names, or else the default ones, less those that
/// `freeze` names. An entry is an initializer's own name, or a glob over the default weights and
/// the nodes that use them. Throws on an entry that matches nothing, and where nothing is left.
std::vector<std::string> selectWeights(const onnx::File& file,
                                       const std::optional<std::vector<std::string>>& train,
                                       const std::vector<std::string>& freeze);

}  // namespace regrad::session
