#pragma once

#include "regrad/data.hpp"

namespace regrad::cli {

inline bool isFloating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16 ||
         dtype == DType::bfloat16;
}

/// Calls `use` with a span of the elements, in a C++ type that holds them exactly.
template <class Use>
auto withValues(const TensorView& array, Use use) {
  if (array.dtype() == DType::boolean) return use(array.values<bool>());
  if (array.dtype() == DType::uint64) return use(array.values<std::uint64_t>());
  if (isFloating(array.dtype())) return use(convert(array, DType::float64).values<double>());
  return use(convert(array, DType::int64).values<std::int64_t>());
}

}  // namespace regrad::cli
