#include "base/element.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"

namespace regrad {
namespace {

/// Rounds to a 16-bit IEEE format with `fraction` bits after the point.
uint16_t toSixteenBits(double value, int fraction) {
  const int bias = (1 << (14 - fraction)) - 1;
  const int infinity = 0x7fff >> fraction << fraction;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | infinity | 1 << (fraction - 1);
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  // Subnormals share the least exponent. A significand that rounds up carries into the exponent.
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto significand =
      static_cast<int>(std::nearbyint(std::ldexp(std::fabs(value), fraction - exponent)));
  return sign | std::min(((exponent + bias - 1) << fraction) + significand, infinity);
}

}  // namespace

float fromFloat16(uint16_t bits) {
  const uint32_t shifted = (bits & 0x7fffU) << 13;
  const float magnitude = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(shifted | 0x7f800000U)
                                                    : std::bit_cast<float>(shifted) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float fromBfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
uint16_t toFloat16(double value) { return toSixteenBits(value, 10); }
uint16_t toBfloat16(double value) { return toSixteenBits(value, 7); }

void failNotComputable(DType dtype) {
  fail("computing with {} tensors is not supported", dtype_name(dtype));
}

}  // namespace regrad
