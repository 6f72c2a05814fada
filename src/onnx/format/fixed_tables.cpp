#include "onnx/format/fixed_tables.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"

namespace regrad::onnx {
namespace {

/// The mildest value in use for "never attend here" is that of Swin.
constexpr double kMaskedOut = -100;
constexpr double kRounding = 0.02;  // of bfloat16

double at(const TensorView& tensor, int64_t i) { return elementOf<double>(tensor, i); }

bool allFinite(const TensorView& tensor) {
  if (tensor.dtype() == DType::float32) {
    return std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); });
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(at(tensor, i))) return false;
  }
  return true;
}

}  // namespace

bool isUniform(const TensorView& tensor) {
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (at(tensor, i) != at(tensor, 0)) return false;
  }
  return true;
}

bool isBinary(const TensorView& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (at(tensor, i) != 0 && at(tensor, i) != 1) return false;
  }
  return !isUniform(tensor);
}

bool isSinusoidal(const TensorView& tensor) {
  const int64_t width = tensor.shape().empty() ? 0 : tensor.shape().back();
  if (width < 4 || width % 2 != 0 || tensor.size() < 2 * width) return false;
  const bool in_turn = at(tensor, 0) != at(tensor, 1);
  for (int64_t pair = 0; pair < tensor.size() / 2; ++pair) {
    const int64_t first = in_turn ? 2 * pair : pair / (width / 2) * (width / 2) + pair;
    const double a = at(tensor, first), b = at(tensor, first + (in_turn ? 1 : width / 2));
    if (std::abs(std::hypot(a, b) - 1) > kRounding || (first < width && a * b != 0)) return false;
  }
  return !isBinary(tensor);
}

bool isMask(const TensorView& tensor) {
  if (!allFinite(tensor)) return true;
  double fill = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = at(tensor, i);
    if (value == 0) continue;
    if (value > kMaskedOut || (fill != 0 && value != fill)) return false;
    fill = value;
  }
  return fill != 0 && (fill < 10 * kMaskedOut || !isUniform(tensor));
}

bool isFrequencyLadder(const TensorView& tensor) {
  if (tensor.size() < 2 || at(tensor, 0) != 1) return false;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (at(tensor, i) <= 0 || at(tensor, i) >= at(tensor, i - 1)) return false;
  }
  return at(tensor, tensor.size() - 1) <= 0.01 + 1e-4;
}

bool areCosinesAndSines(const TensorView& cosines, const TensorView& sines) {
  if (cosines.shape() != sines.shape() || cosines.size() == 0) return false;
  if (at(cosines, 0) != 1 || at(sines, 0) != 0) return false;
  // A fresh normalisation's scale and bias are all ones and zeros, so some angle must differ.
  bool turns = false;
  for (int64_t i = 0; i < cosines.size(); ++i) {
    if (std::abs(std::hypot(at(cosines, i), at(sines, i)) - 1) > kRounding) return false;
    turns |= std::abs(at(sines, i)) > 0.5;
  }
  return turns;
}

}  // namespace regrad::onnx
