#pragma once

// The element types, and conversions that agree with base/element.hpp. NVRTC has no headers.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct Bool { u8 bits; };
struct Half { u16 bits; };
struct Bfloat { u16 bits; };
/// A string's view of host memory, which is only ever moved.
struct Text { u64 words[2]; };
template <int bitCount, bool isSigned>
struct SmallInt { u8 bits; };
/// The codes of the greatest finite value, of NaN and of infinity, or -1, as in base/narrow.cpp.
template <int bitCount, int fraction, int bias, int greatest, int nanCode, int infinityCode>
struct SmallFloat { u8 bits; };
struct PowerOfTwo { u8 bits; };

template <class T> constexpr bool isReal = false;
template <> constexpr bool isReal<float> = true;
template <> constexpr bool isReal<double> = true;

inline float infinity() { return __uint_as_float(0x7f800000); }
inline float notANumber() { return __uint_as_float(0x7fc00000); }

#ifdef __CUDA_ARCH__
inline float fromHalf(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

inline u16 toHalf(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

// `wide` gives a value in the type that is computed with: float, double, i64 or u64.

template <class T> i64 wide(T x) { return x; }
inline u64 wide(u64 x) { return x; }
inline float wide(float x) { return x; }
inline double wide(double x) { return x; }
inline i64 wide(Bool x) { return x.bits != 0; }
inline float wide(Half x) { return fromHalf(x.bits); }
inline float wide(Bfloat x) { return __uint_as_float(u32(x.bits) << 16); }
inline float wide(PowerOfTwo x) { return x.bits == 0xff ? notANumber() : ldexp(1.0f, x.bits - 127); }

template <int n, bool isSigned>
i64 wide(SmallInt<n, isSigned> x) {
  const int sign = isSigned ? 1 << (n - 1) : 0;
  return ((x.bits & ((1 << n) - 1)) ^ sign) - sign;
}

template <int n, int fraction, int bias, int greatest, int nanCode, int infinityCode>
float wide(SmallFloat<n, fraction, bias, greatest, nanCode, infinityCode> x) {
  const int code = x.bits & ((1 << n) - 1), magnitude = code & ((1 << (n - 1)) - 1);
  if (code == nanCode) return notANumber();
  const int exponent = magnitude >> fraction > 0 ? magnitude >> fraction : 1;
  float value = ldexp(float(magnitude - ((exponent - 1) << fraction)), exponent - bias - fraction);
  if (magnitude > greatest) value = magnitude == infinityCode ? infinity() : notANumber();
  return magnitude == code ? value : -value;
}

template <class T> using Wide = decltype(wide(T()));

/// An inexact result gets an odd last bit, so that rounding it to 16 bits is like rounding once.
template <class W>
float roundedToOdd(W value) {
  const double exact = double(value);
  const float near = float(exact);
  if (double(near) == exact || exact != exact) return near;
  return __uint_as_float((__float_as_uint(near) - (fabs(double(near)) > fabs(exact))) | 1);
}
inline float roundedToOdd(float value) { return value; }

template <class T, class W>
void convert(W x, T& to) {
  if constexpr (isReal<W> && !isReal<T>) {
    // Beyond the 64-bit integers it saturates, and NaN gives 0. Narrower integers then wrap.
    constexpr bool isSigned = T(-1) < T(1);
    if (x != x) to = 0;
    else if (x < W(-0x1p63)) to = T(1ULL << 63);
    else if (x < W(0x1p63)) to = T(i64(x));
    else if (!isSigned && sizeof(T) == 8 && x < W(0x1p64)) to = T(u64(x));
    else to = T(~0ULL >> (64 - 8 * sizeof(T) + isSigned));
  } else {
    to = T(x);
  }
}

template <class W> void convert(W x, Bool& to) { to.bits = x != W(0); }
template <class W> void convert(W x, Half& to) { to.bits = toHalf(roundedToOdd(x)); }

template <class W>
void convert(W x, Bfloat& to) {
  const u32 bits = __float_as_uint(roundedToOdd(x));
  to.bits = x != x ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

template <class W, int n, bool isSigned>
void convert(W x, SmallInt<n, isSigned>& to) {
  convert(x, to.bits);
  to.bits &= (1 << n) - 1;
}

template <class W, int n, int fraction, int bias, int greatest, int nanCode, int infinityCode>
void convert(W x, SmallFloat<n, fraction, bias, greatest, nanCode, infinityCode>& to) {
  const float value = roundedToOdd(x), magnitude = fmin(fabs(value), 0x1p20f);
  const int signBit = 1 << (n - 1), sign = __float_as_uint(value) >> 31 ? signBit : 0;
  const int own = int(__float_as_uint(magnitude) >> 23) - 127;
  const int exponent = own > 1 - bias ? own : 1 - bias;
  const int code =
      ((exponent + bias - 1) << fraction) + int(rint(ldexp(magnitude, fraction - exponent)));
  if (value != value) to.bits = nanCode >= 0 ? sign | nanCode : sign ^ signBit;
  else if (code <= greatest) to.bits = (sign | code) == nanCode ? 0 : sign | code;
  else to.bits = sign | (infinityCode >= 0 ? infinityCode : nanCode >= 0 ? nanCode : greatest);
}

template <class W>
void convert(W x, PowerOfTwo& to) {
  const double value = double(x);
  to.bits = 0xff;
  if (!(value > 0 && value < 0x1.8p127)) return;
  const int exponent = ilogb(value), code = exponent + 127 + (ldexp(value, -exponent) >= 1.5);
  to.bits = code > 0 ? code : 0;
}

/// A wide value as an element.
template <class T, class W>
T as(W x) {
  T element;
  convert(x, element);
  return element;
}
