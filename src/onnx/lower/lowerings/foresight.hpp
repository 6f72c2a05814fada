#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// What a Loop's body takes for trip number `trip`, from the condition and what is carried.
/// Where it declares the counter or the condition with an axis, that has one.
Values tripArguments(const GraphProto& body, Value trip, Values state);

/// Whether the Loop `node`, which has `state` before trip number `trip`, is sure to go on beyond
/// `limit` trips. This runs only what its condition depends on, and adds no nodes for the trips. It
/// gives up where that is large, or must observe more than whole numbers and `mayObserveReals` is
/// false: a trace serves only the feeds that give what was observed.
bool outlasts(const OnnxNode& node, const Values& state, int64_t trip, int64_t limit,
              bool mayObserveReals);

}  // namespace regrad::onnx
