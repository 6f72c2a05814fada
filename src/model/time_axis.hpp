#pragma once

#include <optional>
#include <string>

#include "onnx/format/file.hpp"

// The first axis of an input is the batch, unless the model shows that it is time.

namespace regrad {

/// The tensor that a recurrent node steps through, and its axis of time.
struct Sequence {
  std::string tensor;
  int64_t axis;
};
std::optional<Sequence> sequenceOf(const onnx::NodeProto& node);

/// The size at which the model fixes its batch, if it does. One that is fixed at 1 takes any.
std::optional<int64_t> fixedBatch(const onnx::File& file);

/// The evidence that the first axis of `input` is not its batch, if there is any.
std::optional<std::string> whyFirstAxisIsNoBatch(const onnx::File& file, const TensorInfo& input);

}  // namespace regrad
