#pragma once

#include <cmath>

#include "runtime/traced_function.hpp"

namespace regrad {

/// The factor that the loss is multiplied by so that small gradients survive float16. It is as
/// large as can be: halved where a gradient overflows, and doubled after a long run without that.
class LossScale {
 public:
  /// In the runtime's state: the factor, and the steps since it last changed.
  static constexpr const char* kScale = "state:loss_scale";
  static constexpr const char* kAge = "state:loss_scale_age";

  LossScale(Runtime& runtime, bool isOn)
      : isOn_(isOn),
        scale_((runtime.state[kScale] = Tensor(DType::float32, {})).mutable_values<float>()[0]),
        age_((runtime.state[kAge] = Tensor::zeros(DType::int64, {})).mutable_values<int64_t>()[0]) {
    scale_ = isOn ? kFirst : 1;
  }

  /// The factor as a value; absent where there is no scaling.
  Value in(const TraceContext& context) const { return isOn_ ? context.state(kScale) : Value(); }
  float get() const { return isOn_ ? scale_ : 1; }
  void set(float scale) { scale_ = scale; }
  int64_t overflows() const { return overflows_; }

  /// Halves it, unless no smaller one could help.
  bool shrink() {
    if (!isOn_ || scale_ <= 1 / kMost) return false;
    scale_ /= 2;
    return true;
  }

  /// Follows a step that began with the factor `before`.
  void noteStep(float before) {
    if (!isOn_) return;
    overflows_ += std::ilogb(before / scale_);  // each of them halved it
    age_ = scale_ == before ? age_ + 1 : 0;
    if (age_ < kPatience) return;
    age_ = 0;
    scale_ = std::min(2 * scale_, kMost);
  }

 private:
  // The first and the last are those of PyTorch's GradScaler.
  static constexpr float kFirst = 0x1p16F, kMost = 0x1p24F;
  static constexpr int64_t kPatience = 2000;

  bool isOn_;
  float& scale_;
  int64_t& age_;
  int64_t overflows_ = 0;
};

}  // namespace regrad
