#pragma once

#include <cstdint>
#include <optional>

#include "regrad/tensor.hpp"

namespace regrad {

/// The type with ONNX's number `code`, if there is one.
std::optional<DType> dtypeFromCode(int64_t code);
/// The width of an element. ONNX files pack those under 8 bits.
int bitsOf(DType dtype);
/// In memory, where each element has whole bytes.
inline int64_t bytesOf(DType dtype, int64_t count = 1) { return count * ((bitsOf(dtype) + 7) / 8); }

constexpr bool isHalf(DType t) { return t == DType::float16 || t == DType::bfloat16; }
constexpr bool isFloat(DType t) { return t == DType::float32 || t == DType::float64 || isHalf(t); }
constexpr bool isSigned(DType t) {
  return t == DType::int8 || t == DType::int16 || t == DType::int32 || t == DType::int64;
}
constexpr bool isUnsigned(DType t) {
  return t == DType::uint8 || t == DType::uint16 || t == DType::uint32 || t == DType::uint64;
}
constexpr bool isInteger(DType t) { return isSigned(t) || isUnsigned(t); }
/// The floats of 8 bits or fewer, and the integers of fewer. They are moved and cast, no more.
constexpr bool isNarrow(DType t) { return t > DType::bfloat16; }
/// Whether graphs can do arithmetic on values of this type.
constexpr bool isComputable(DType t) { return isFloat(t) || isInteger(t) || t == DType::boolean; }
/// Whether graphs can hold values of this type.
constexpr bool isStorable(DType t) { return t != DType::complex64 && t != DType::complex128; }

}  // namespace regrad
