#pragma once

#include "onnx/lower/registry.hpp"
#include "ops/ops.hpp"

// What the families of lowerings share.

namespace regrad::onnx {

using namespace ops;

// Operands of many ops: one input, whose types gained bfloat16 in the opset that the name ends in.
constexpr std::string_view kFloat13 = "T | T: floats bf16@13";
constexpr std::string_view kFloat22 = "T | T: floats bf16@22";
constexpr std::string_view kNumber13 = "T | T: numbers bf16@13";
constexpr std::string_view kAny13 = "T | T: all string bf16@13 narrow@19";

/// `x` in float32 if it is a 16-bit float, whose sums and squares lose too much.
inline Value widened(Value x) { return isHalf(x.dtype()) ? cast(x, DType::float32) : x; }

/// `x` in a type that can take roots, logarithms and fractions.
inline Value asReal(Value x) { return isFloat(x.dtype()) ? widened(x) : cast(x, DType::float64); }

inline Dim ceilDivide(Dim a, Dim b) { return floorDiv(a + b - 1, b); }

void requireRank(std::string_view what, Value x, int64_t least, int64_t most = kMaxRank);
/// `x`, which may be absent. Dynamic sizes are checked when they are known, if the result is used.
/// Unlike `expectShape`, this keeps the sizes that `x` has fixed.
[[nodiscard]] Value requireShape(std::string_view what, Value x, const Shape& shape);
/// Throws unless `x` stretches to `shape`, with no need for `shape` to stretch.
void requireBroadcastsTo(std::string_view what, Value x, const Shape& shape);

/// As int64 in [0, size), where a negative index counts from the end. Others fail the run.
Value checkedIndices(Value indices, Dim size);

/// The p-norm over `axes`, which stay. Its gradient at the origin is 0.
Value lpNorm(Value x, const Ints& axes, int64_t p);
/// The p-th root of `x`, which is not negative. Its gradient at 0 is 0.
Value root(Value x, int64_t p);
/// |x| to the power p.
Value absPower(Value x, int64_t p);

}  // namespace regrad::onnx
