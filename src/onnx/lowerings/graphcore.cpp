#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

Value log1pOp(const OnnxNode& node) { return log1p(node.input(0)); }

Value expm1Op(const OnnxNode& node) { return expm1(node.input(0)); }

Value detach(const OnnxNode& node) { return stopGradient(node.input(0)); }

/// Axes beyond the list of strides are kept whole.
Value subsampleOp(const OnnxNode& node) {
  const Value x = node.input(0);
  Ints strides = node.ints("strides");
  require(std::ssize(strides) <= x.rank(), "it has {} strides for {} axes", strides.size(),
          x.rank());
  for (const int64_t stride : strides)
    require(stride > 0, "a stride of {} is not positive", stride);
  strides.resize(x.rank(), 1);
  return subsample(x, strides);
}

constexpr Op kOps[] = {
    {"ai.graphcore.Log1p", 1, log1pOp, "T | T: floats bf16"},
    {"ai.graphcore.Expm1", 1, expm1Op, "T | T: floats bf16"},
    {"ai.graphcore.Detach", 1, detach, "T | T: all bf16"},
    {"ai.graphcore.Subsample", 1, subsampleOp, "T | T: all bf16", "strides:ints!"},
};

}  // namespace

OpTable graphcoreOps() { return kOps; }

}  // namespace regrad::onnx
