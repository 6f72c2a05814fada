#include <numbers>

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// The share of elements to drop, or nothing where all are surely kept. A training step drops
/// whatever the file says, and only a mode that is fed overrules that.
Value activeRatio(const OnnxNode& node, Value ratio) {
  const Value requested = node.opset() >= 12 ? node.scalarInput(2) : Value();
  const bool isFed = requested && requested.node().source() != Node::Source::constants;
  const bool on = (node.context().mode() == Mode::training && !isFed) ||
                  (node.opset() < 7 && !node.flag("is_test"));
  if (!on && (!requested || uniformValue(requested) == 0.0)) return {};
  if (uniformValue(ratio) == 0.0) return {};
  return on ? ratio : select(requested, ratio, 0);
}

Values dropout(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value given = node.scalarInput(1);
  const Value ratio = activeRatio(
      node, given ? widened(given) : node.graph().scalar(node.real("ratio", 0.5F), DType::float32));
  const DType maskType = node.opset() < 10 ? x.dtype() : DType::boolean;
  if (!ratio) return {x, full(node.graph(), x.shape(), 1, maskType)};

  const Value valid = check(ratio, (ratio >= 0) & (ratio < 1), "the ratio {} is not in [0, 1)");
  const Value kept =
      node.context().random(node.proto(), x.shape(), 0) >= cast(valid, DType::float32);
  return {select(kept, x * cast(1 / (1 - valid), x.dtype()), 0), cast(kept, maskType)};
}

/// The shape and type come from an input, or else from attributes.
Type drawnType(const OnnxNode& node) {
  const Value like = node.input(0);
  if (like) return {node.dtype("dtype", like.dtype()), like.shape()};
  return {node.dtype("dtype", DType::float32), shapeOf(node.ints("shape"))};
}

Value uniform(const OnnxNode& node) {
  const auto [dtype, shape] = drawnType(node);
  const double low = node.real("low");
  const Value unit = node.context().random(node.proto(), shape, 0);
  return cast(low + (node.real("high", 1) - low) * unit, dtype);
}

/// By the Box-Muller transform.
Value normal(const OnnxNode& node) {
  const auto [dtype, shape] = drawnType(node);
  const Value radius = sqrt(-2 * log1p(-node.context().random(node.proto(), shape, 0)));
  const Value angle = 2 * std::numbers::pi * node.context().random(node.proto(), shape, 1);
  return cast(node.real("mean") + node.real("scale", 1) * radius * cos(angle), dtype);
}

Value bernoulli(const OnnxNode& node) {
  const auto [dtype, shape] = drawnType(node);
  const Value chance = cast(node.input(0), DType::float32);
  return cast(node.context().random(node.proto(), shape, 0) < chance, dtype);
}

constexpr std::string_view kByShape = "| dtype: floats bf16@22";
constexpr std::string_view kByExample = "T | T: all bf16@22 | dtype: floats bf16@22";

// The session's seed decides what is drawn, and a node's own is ignored.
constexpr Op kOps[] = {
    {"Dropout", {1, 12}, dropout, "floats -> 2", "ratio:float is_test:int<7"},
    {"Dropout", 12, dropout, "T R? bool? -> 2 | T: floats bf16@13 | R: floats bf16@22", "seed:int"},
    {"RandomUniform", 1, uniform, kByShape,
     "shape:ints! dtype:int low:float high:float seed:float"},
    {"RandomUniformLike", 1, uniform, kByExample, "dtype:int low:float high:float seed:float"},
    {"RandomNormal", 1, normal, kByShape,
     "shape:ints! dtype:int mean:float scale:float seed:float"},
    {"RandomNormalLike", 1, normal, kByExample, "dtype:int mean:float scale:float seed:float"},
    {"Bernoulli", 15, bernoulli, "T | T: floats bf16@22 | dtype: all bf16", "dtype:int seed:float"},
};

}  // namespace

OpTable randomOps() { return kOps; }

}  // namespace regrad::onnx
