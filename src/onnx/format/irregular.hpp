#pragma once

#include <optional>

#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// The model, whose meaning is `graph`, without the forms that ONNX forbids and ONNX Runtime takes;
/// or nothing, where it has none. Of initializers and Constants with one name the last stays,
/// counting the Constants last, and a domain that is used but not imported is imported in its
/// newest version.
std::optional<Message> regularized(const Message& model, const GraphProto& graph);

}  // namespace regrad::onnx
