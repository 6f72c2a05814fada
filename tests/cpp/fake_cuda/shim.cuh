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

UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log)
UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc)
MATH(atan2, double, double) MATH(pow, double, double) MATH(fmod, double, double)
MATH(fmin, double, double) MATH(ldexp, double, int) MATH(fma, double, double, double)
extern "C" int ilogb(double);
