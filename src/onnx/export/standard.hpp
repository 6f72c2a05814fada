#pragma once

#include <optional>

#include "ir/value.hpp"
#include "onnx/format/file.hpp"

namespace regrad::onnx {

using Differentiate = Values (*)(const Values&);

/// The model in ONNX's own domain: in `opset`, or else in the oldest that will do, from its own on.
/// Nodes that mean the same there stay. The others, and the derivatives, are written from their
/// primitives, which `differentiate` rids of requests. Only a node of another domain that standard
/// ops cannot say stays in that domain. With no `opset` and no derivatives, it only brings the
/// parts of a model to one opset, and leaves other domains alone.
std::shared_ptr<const File> inStandardOps(const File& file, std::optional<int64_t> opset,
                                          Differentiate differentiate);

}  // namespace regrad::onnx
