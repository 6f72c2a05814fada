#pragma once

#include "onnx/lower/lowerings/common.hpp"
#include "ops/scan.hpp"

namespace regrad::onnx {

/// A body must be lowered for each trip, since more than its values change.
struct Unsteady : NeedsFeed {};

/// What a bool is under the feed at hand. Nothing if there will be no feed, or if it differs
/// between the trips of a loop.
std::optional<bool> decided(Value condition);

/// Whether two sizes are equal, under the feed at hand if need be.
bool areEqual(Dim a, Dim b);

/// A subgraph of a node, lowered once on stand-ins.
class Trip {
 public:
  /// `lower` gives the next state, and then what is collected. Unless `trustsShapes`, the shapes
  /// must provably stay. Throws NeedsFeed where one lowering does not serve all trips.
  Trip(const OnnxNode& node, ScanOperands operands, bool trustsShapes,
       FunctionRef<Values(const ScanOperands&)> lower);

  const Values& results() const { return results_; }
  /// The last state, then what is collected.
  Values repeated(Dim trips, ScanOptions options) const;

 private:
  /// Whether it follows from the stand-ins.
  bool varies(Value value) const;
  void requireSteady(bool trustsShapes) const;

  const OnnxNode& node_;
  int64_t start_;
  ScanOperands operands_, parameters_;
  Values results_;
};

}  // namespace regrad::onnx
