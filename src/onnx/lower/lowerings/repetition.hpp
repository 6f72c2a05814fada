#pragma once

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {

/// What a Loop or a Scan does with its "body", whose outputs are the next state and then what is
/// collected.
struct Repetition {
  static constexpr int64_t kUnbounded = INT64_MAX;

  Dim most;  ///< the trips that it may take
  Values state;
  Values walked{};  ///< with the trips along their first axes
  /// Whether the body takes the number of the trip first, and its first state is a condition.
  bool isLoop = false;
  bool obeys = false;  ///< whether it ends once that is false
};

/// The last state, then what is collected. The body is lowered once, as an ops::scan. It is
/// unrolled where a few trips are fixed, and where its shapes or its structure change from trip to
/// trip.
Values repeat(const OnnxNode& node, Repetition repetition);

}  // namespace regrad::onnx
