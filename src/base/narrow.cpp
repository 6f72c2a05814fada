#include "base/narrow.hpp"

#include <algorithm>

#include "base/element.hpp"

namespace regrad {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kNone = -1;

/// A sign, an exponent and `fraction` bits. Codes count up with the magnitude.
struct FloatFormat {
  int fraction;
  int bias;
  int greatest;  ///< the code of the greatest finite value
  int nan = kNone;
  int infinity = kNone;
};

FloatFormat formatOf(DType dtype) {
  switch (dtype) {
    case DType::float8_e4m3fn: return {3, 7, 0x7e, 0x7f};
    case DType::float8_e4m3fnuz: return {3, 8, 0x7f, 0x80};  // NaN has the place of -0
    case DType::float8_e5m2: return {2, 15, 0x7b, 0x7e, 0x7c};
    case DType::float8_e5m2fnuz: return {2, 16, 0x7f, 0x80};
    case DType::float6_e2m3fn: return {3, 1, 0x1f};
    case DType::float6_e3m2fn: return {2, 3, 0x1f};
    case DType::float4_e2m1fn: return {1, 1, 0x7};
    default: failNotComputable(dtype);
  }
}

int signBit(DType dtype) { return 1 << (bitsOf(dtype) - 1); }
int allBits(DType dtype) { return (1 << bitsOf(dtype)) - 1; }
bool hasSign(DType t) { return isSigned(t) || t == DType::int4 || t == DType::int2; }

double decodeFloat(DType dtype, int code) {
  const FloatFormat format = formatOf(dtype);
  if (code == format.nan) return kNan;
  const int magnitude = code & (signBit(dtype) - 1);
  // Subnormals share the least exponent, and have no leading 1.
  const int exponent = std::max(magnitude >> format.fraction, 1);
  double value = std::ldexp(magnitude - ((exponent - 1) << format.fraction),
                            exponent - format.bias - format.fraction);
  if (magnitude > format.greatest) value = magnitude == format.infinity ? HUGE_VAL : kNan;
  return magnitude == code ? value : -value;
}

int encodeFloat(DType dtype, double value) {
  const FloatFormat format = formatOf(dtype);
  const int sign = std::signbit(value) ? signBit(dtype) : 0;
  if (std::isnan(value)) return format.nan != kNone ? sign | format.nan : sign ^ signBit(dtype);
  const double magnitude = std::min(std::fabs(value), 0x1p20);
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  // A significand that rounds up carries into the exponent.
  const int code =
      ((exponent + format.bias - 1) << format.fraction) +
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, format.fraction - exponent)));
  if (code <= format.greatest) return (sign | code) == format.nan ? 0 : sign | code;
  if (format.infinity != kNone) return sign | format.infinity;
  return sign | (format.nan != kNone ? format.nan : format.greatest);
}

/// float8_e8m0fnu holds the powers of two from 2^-127 to 2^127, and NaN. Halves round up.
int encodePowerOfTwo(double value) {
  if (std::isnan(value) || value <= 0 || value >= 0x1.8p127) return 0xff;
  const int exponent = std::ilogb(value);
  return std::max(exponent + 127 + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0), 0);
}

}  // namespace

double loadNarrow(DType dtype, const void* data, int64_t i) {
  if (!isNarrow(dtype)) failNotComputable(dtype);
  const int code = static_cast<const uint8_t*>(data)[i] & allBits(dtype);
  if (dtype == DType::float8_e8m0fnu) return code == 0xff ? kNan : std::ldexp(1.0, code - 127);
  if (isNarrowFloat(dtype)) return decodeFloat(dtype, code);
  return hasSign(dtype) ? (code ^ signBit(dtype)) - signBit(dtype) : code;
}

void storeNarrow(DType dtype, void* data, int64_t i, double value, uint8_t lowBits) {
  static_cast<uint8_t*>(data)[i] = isNarrowInteger(dtype)           ? lowBits & allBits(dtype)
                                   : dtype == DType::float8_e8m0fnu ? encodePowerOfTwo(value)
                                                                    : encodeFloat(dtype, value);
}

Range rangeOf(DType dtype) {
  if (dtype == DType::float8_e8m0fnu) return {0x1p-127, 0x1p127};
  if (isNarrowFloat(dtype)) {
    const double greatest = decodeFloat(dtype, formatOf(dtype).greatest);
    return {-greatest, greatest};
  }
  const double count = std::ldexp(1.0, bitsOf(dtype));
  return hasSign(dtype) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Tensor packed(const TensorView& tensor) {
  const int bits = bitsOf(tensor.dtype());
  const int mask = allBits(tensor.dtype());
  Tensor stream = Tensor::zeros(DType::uint8, {packedBytesOf(tensor.dtype(), tensor.size())});
  const std::span<uint8_t> bytes = stream.mutable_values<uint8_t>();
  for (int64_t i = 0, at = 0; i < tensor.size(); ++i, at += bits) {
    const int shifted = (static_cast<const uint8_t*>(tensor.data())[i] & mask) << at % 8;
    bytes[at / 8] |= shifted;
    if (at % 8 + bits > 8) bytes[at / 8 + 1] |= shifted >> 8;
  }
  return stream;
}

Tensor unpacked(std::span<const std::byte> stream, DType dtype, const std::vector<int64_t>& shape) {
  const int bits = bitsOf(dtype);
  const int mask = allBits(dtype);
  Tensor tensor(dtype, shape);
  auto* codes = static_cast<uint8_t*>(tensor.mutable_data());
  for (int64_t i = 0, at = 0; i < tensor.size(); ++i, at += bits) {
    int window = std::to_integer<int>(stream[at / 8]);
    if (at % 8 + bits > 8) window |= std::to_integer<int>(stream[at / 8 + 1]) << 8;
    codes[i] = window >> at % 8 & mask;
  }
  return tensor;
}

}  // namespace regrad
