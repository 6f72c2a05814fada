#pragma once

#include "regrad/data.hpp"
#include "regrad/model.hpp"

namespace regrad::cli {

inline bool isFloating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16 ||
         dtype == DType::bfloat16;
}

inline std::string_view kindName(TensorView::Kind kind) {
  constexpr std::string_view kNames[] = {"tensor", "sequence", "map", "none"};
  return kNames[static_cast<int>(kind)];
}

/// NumPy's files lack bfloat16 and the types after it.
inline NamedTensors forNumpy(NamedTensors arrays) {
  for (auto& [name, array] : arrays) {
    if (array.dtype() >= DType::bfloat16) array = convert(array, DType::float32);
  }
  return arrays;
}

/// Of tensors whose shapes are fixed.
inline uint64_t countValues(const std::vector<TensorInfo>& weights) {
  uint64_t total = 0;
  for (const TensorInfo& weight : weights) {
    uint64_t values = 1;
    for (const Axis& axis : weight.shape) values *= std::get<int64_t>(axis);
    total += values;
  }
  return total;
}

/// Calls `use` with a span of the elements, in a C++ type that holds them exactly.
template <class Use>
auto withValues(const TensorView& array, Use use) {
  if (array.dtype() == DType::string) return use(array.values<std::string_view>());
  if (array.dtype() == DType::boolean) return use(array.values<bool>());
  if (array.dtype() == DType::uint64) return use(array.values<std::uint64_t>());
  if (dtype_name(array.dtype()).find("float") != std::string_view::npos)
    return use(convert(array, DType::float64).values<double>());
  return use(convert(array, DType::int64).values<std::int64_t>());
}

}  // namespace regrad::cli
