#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/dtype.hpp"

// Reads and writes single elements of any type of number, for code that need not be fast.

namespace regrad {

float fromFloat16(uint16_t bits);
float fromBfloat16(uint16_t bits);
/// Both round once, to nearest even, and overflow to infinity.
uint16_t toFloat16(double value);
uint16_t toBfloat16(double value);

/// For the narrow types. Integers take `lowBits`, and so wrap. Floats round to nearest even, and
/// overflow to the first that they have of infinity, NaN and their greatest value.
double loadNarrow(DType dtype, const void* data, int64_t i);
void storeNarrow(DType dtype, void* data, int64_t i, double value, uint8_t lowBits);

[[noreturn]] void failNotComputable(DType dtype);

/// static_cast, made total: a real number beyond the 64-bit integers saturates, and NaN gives 0.
/// Narrower integers then wrap.
template <class To, class From>
To convertNumber(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<int64_t>;
    if (std::isnan(value)) return 0;
    if (value < -0x1p63) return static_cast<To>(Limits::min());
    if (value < 0x1p63) return static_cast<To>(static_cast<int64_t>(value));
    if (std::is_same_v<To, uint64_t> && value < 0x1p64) return static_cast<To>(value);
    return std::numeric_limits<To>::max();
  } else {
    return static_cast<To>(value);
  }
}

/// Element `i` of `data`, converted to T.
template <class T>
T loadElement(DType dtype, const void* data, int64_t i) {
  const auto as = [&]<class Stored>(Stored value) {
    std::memcpy(&value, static_cast<const char*>(data) + i * sizeof value, sizeof value);
    return value;
  };
  switch (dtype) {
    case DType::float32: return convertNumber<T>(as(float{}));
    case DType::float64: return convertNumber<T>(as(double{}));
    case DType::float16: return convertNumber<T>(fromFloat16(as(uint16_t{})));
    case DType::bfloat16: return convertNumber<T>(fromBfloat16(as(uint16_t{})));
    case DType::boolean: return convertNumber<T>(as(uint8_t{}) != 0);
    case DType::int8: return convertNumber<T>(as(int8_t{}));
    case DType::int16: return convertNumber<T>(as(int16_t{}));
    case DType::int32: return convertNumber<T>(as(int32_t{}));
    case DType::int64: return convertNumber<T>(as(int64_t{}));
    case DType::uint8: return convertNumber<T>(as(uint8_t{}));
    case DType::uint16: return convertNumber<T>(as(uint16_t{}));
    case DType::uint32: return convertNumber<T>(as(uint32_t{}));
    case DType::uint64: return convertNumber<T>(as(uint64_t{}));
    default: return convertNumber<T>(loadNarrow(dtype, data, i));
  }
}

/// Sets element `i` of `data` to `value`, converted as ONNX's Cast converts.
template <class T>
void storeElement(DType dtype, void* data, int64_t i, T value) {
  const auto put = [&](auto stored) {
    std::memcpy(static_cast<char*>(data) + i * sizeof stored, &stored, sizeof stored);
  };
  switch (dtype) {
    case DType::float32: return put(convertNumber<float>(value));
    case DType::float64: return put(convertNumber<double>(value));
    case DType::float16: return put(toFloat16(convertNumber<double>(value)));
    case DType::bfloat16: return put(toBfloat16(convertNumber<double>(value)));
    case DType::boolean: return put(static_cast<uint8_t>(value != 0));
    case DType::int8: return put(convertNumber<int8_t>(value));
    case DType::int16: return put(convertNumber<int16_t>(value));
    case DType::int32: return put(convertNumber<int32_t>(value));
    case DType::int64: return put(convertNumber<int64_t>(value));
    case DType::uint8: return put(convertNumber<uint8_t>(value));
    case DType::uint16: return put(convertNumber<uint16_t>(value));
    case DType::uint32: return put(convertNumber<uint32_t>(value));
    case DType::uint64: return put(convertNumber<uint64_t>(value));
    default: storeNarrow(dtype, data, i, static_cast<double>(value), convertNumber<uint8_t>(value));
  }
}

template <class T>
T elementOf(const TensorView& tensor, int64_t i) {
  return loadElement<T>(tensor.dtype(), tensor.data(), i);
}

/// Calls use(T{}), with the one of double, int64_t and uint64_t that holds every value of `dtype`.
template <class Use>
auto withWideType(DType dtype, Use use) {
  if (isFloat(dtype) || isNarrow(dtype)) return use(double{});
  if (dtype == DType::uint64) return use(uint64_t{});
  return use(int64_t{});
}

}  // namespace regrad
