// The tests take long double for exact. But MinGW's sinl is the x87's instruction, which knows only
// 66 bits of pi, and its acoshl cancels near 1. So these come from GCC's libquadmath.

#include <cstdint>
#include <cstring>

/// Clang and GCC return a __float128 in different ways, but agree on a struct.
struct Quad {
  unsigned __int128 bits;
};

namespace {

/// The two formats have the same sign and exponent, but only the x87's stores the leading 1.
long double through(Quad (*function)(Quad), long double x) {
  constexpr uint64_t kLeading = uint64_t{1} << 63;
  unsigned __int128 bits = 0;
  std::memcpy(&bits, &x, 10);
  const auto [y] = function({bits >> 64 << 112 | (bits & (kLeading - 1)) << 49});
  bits = y >> 112 << 64 | (y >> 49 & (kLeading - 1)) | ((y >> 112 & 0x7FFF) != 0 ? kLeading : 0);
  std::memcpy(&x, &bits, 10);
  return x;
}

}  // namespace

extern "C" {

Quad sinq(Quad), cosq(Quad), tanq(Quad), acoshq(Quad);

long double sinl(long double x) { return through(sinq, x); }
long double cosl(long double x) { return through(cosq, x); }
long double acoshl(long double x) { return through(acoshq, x); }
long double tanl(long double x) { return through(tanq, x); }
}
