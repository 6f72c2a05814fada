#pragma once

#include <memory>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// `model`, which is that of `file` with other weights, with each Dropout in inference mode. Those
/// that the feed controls stay as they are: by their mode, their ratio, or a flag on an If around
/// them. Absent where that changes nothing.
std::optional<Message> withDropoutAtRest(const File& file, Message model);

/// The model with a ratio of 0 in each Dropout.
std::shared_ptr<const File> withoutDropout(const File& file);

}  // namespace regrad::onnx
