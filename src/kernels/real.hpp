#pragma once

#include <type_traits>

#include "base/dtype.hpp"

// A kernel has one body for float32 and float64: a template on its element type, which is named T.

namespace regrad::kernels {

template <class T>
constexpr bool kIsDouble = std::is_same_v<T, double>;

/// The type in which values of `dtype` are computed.
constexpr DType computedAs(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

/// Calls use(T{}) with that type.
template <class Use>
auto withReal(DType dtype, Use use) {
  return dtype == DType::float64 ? use(double{}) : use(float{});
}

}  // namespace regrad::kernels
