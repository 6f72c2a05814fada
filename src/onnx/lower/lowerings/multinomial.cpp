#include <bit>

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// A class is the number of running totals that a uniform draw has reached, found by bisection.
Value multinomial(const OnnxNode& node) {
  const Value logits = node.input(0);
  requireRank("the input", logits, 2, 2);
  const int64_t classes = logits.dim(1).get();
  const int64_t samples = node.integer("sample_size", 1);
  require(classes > 0 && samples > 0, "it cannot draw {} samples from {} classes", samples,
          classes);
  const Value totals = cumSum(cast(softmax(widened(logits), 1), DType::float64), 1);
  const Value unit = node.context().random(node.proto(), {logits.dim(0), samples}, 0);
  const Value drawn = cast(unit, DType::float64) * sliceAxis(totals, 1, classes - 1, 1);

  Value reached = full(node.graph(), drawn.shape(), 0, DType::int64);
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(classes - 1)); step > 0; step /= 2) {
    const Value probe = minimum(reached + step, classes - 1);
    reached = select(gather(totals, probe - 1, 1) <= drawn, probe, reached);
  }
  return cast(reached, node.dtype("dtype", DType::int32));
}

constexpr Op kOps[] = {
    {"Multinomial", 7, multinomial, "T | T: floats bf16@22 | dtype: index",
     "dtype:int sample_size:int seed:float"},
};

}  // namespace

OpTable multinomialOps() { return kOps; }

}  // namespace regrad::onnx
