#pragma once

#include "onnx/lower/lowerings/common.hpp"

// Making, choosing and replacing elements of any type, strings among them.

namespace regrad::onnx {

template <class T>
Tensor listOf(const std::vector<T>& values) {
  if constexpr (std::is_same_v<T, std::string>) {
    return Tensor::strings(values, {std::ssize(values)});
  } else {
    return Tensor::copy_of({values.data(), {std::ssize(values)}});
  }
}

inline Value flattened(Value x) { return reshape(x, {countOf(x.shape())}); }

/// The scalar 0, false or "".
inline Value zeroLike(Value x) { return x.graph().constant(Tensor::zeros(x.dtype(), {})); }

/// `select`, also for the types that have no arithmetic.
Value choose(Value condition, Value a, Value b);

/// `scatter` with Combine::replace, also for the types that have no arithmetic.
Value overwrite(Value x, Value indices, Value updates, int64_t axis);

/// The strings `a` and `b`, which broadcast, compared or joined pair by pair.
Value equalStrings(Value a, Value b);
Value joinStrings(Value a, Value b);

}  // namespace regrad::onnx
