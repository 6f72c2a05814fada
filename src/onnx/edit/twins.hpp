#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// `twin` is another export of the network that `before` is, such as the one with a cache. Gives it
/// with the weights that `after` has in their places. Null where that cannot be told for each, or
/// `after` has other layers. `valueOf` computes a constant tensor of `after`.
std::shared_ptr<const File> withWeightsLike(const File& twin, const File& before, const File& after,
                                            FunctionRef<Tensor(const std::string&)> valueOf);

}  // namespace regrad::onnx
