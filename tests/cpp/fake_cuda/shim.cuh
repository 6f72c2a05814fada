// What CUDA C++ has built in, for compiling a kernel for the host. kernels.cpp runs it.

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

struct Coordinates {
  unsigned x;
};
extern "C" Coordinates threadIdx, blockIdx;
extern "C" void __syncthreads();

/// Threads take turns only at barriers.
inline unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected,
                                    unsigned long long value) {
  const unsigned long long old = *at;
  if (old == expected) *at = value;
  return old;
}

/// It is stricter than a GPU's, in that the whole block must call it.
inline unsigned __shfl_xor_sync(unsigned /*lanes*/, unsigned value, int distance) {
  static unsigned offered[1024];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ distance];
  __syncthreads();
  return value;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
extern "C" float fromHalf(unsigned short bits);
extern "C" unsigned short toHalf(float x);

// <cmath> would take longer to read than a kernel takes to compile.
#define MATH(name, ...)                   \
  extern "C" double name(__VA_ARGS__);    \
  template <class... More>                \
  auto name(float x, More... more) {      \
    return __builtin_##name##f(x, more...); \
  }
#define UNARY(name) MATH(name, double)

UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) MATH(fmod, double, double)
MATH(fmin, double, double) MATH(ldexp, double, int) MATH(fma, double, double, double)

// CUDA lets the others be off in their last places, but for special operands and results. Here they
// always are, and toward zero, which shows a cast or a floor that counts on an exact result.
inline bool isSpecial(double x) { return !__builtin_isnormal(float(x)); }
inline double erring(double y, bool isExact) { return isExact || isSpecial(y) ? y : __builtin_nextafter(y, 0); }
inline float erring(float y, bool isExact) { return isExact || isSpecial(y) ? y : __builtin_nextafterf(y, 0); }

#define ERRING(name)                                                                          \
  inline double erring_##name(double x) { return erring(__builtin_##name(x), isSpecial(x)); } \
  inline float erring_##name(float x) { return erring(__builtin_##name##f(x), isSpecial(x)); } \
  template <class T>                                                                          \
  T name(T x) { return erring_##name(x); }

ERRING(exp) ERRING(expm1) ERRING(log) ERRING(log1p) ERRING(sin) ERRING(cos) ERRING(tan) ERRING(asin)
ERRING(acos) ERRING(atan) ERRING(sinh) ERRING(cosh) ERRING(tanh) ERRING(asinh) ERRING(acosh)
ERRING(atanh) ERRING(erf) ERRING(erfc)
template <class T> T pow(T a, T b) { return erring(T(__builtin_pow(a, b)), a == 1 || isSpecial(b)); }
template <class T> T atan2(T a, T b) { return erring(T(__builtin_atan2(a, b)), isSpecial(a) || isSpecial(b)); }
extern "C" int ilogb(double);
