// These take the place of MinGW's own, which lose digits: pow for whole exponents, acosh near 1,
// and sin and cos far from 0.

#include <windows.h>

#include <cmath>

namespace {

long double wideAcosh(long double x) {
  return x < 1 ? NAN : log1pl(x - 1 + sqrtl((x - 1) * (x + 1)));
}

auto microsofts(const char* name) {
  void* address = reinterpret_cast<void*>(GetProcAddress(LoadLibraryW(L"msvcrt.dll"), name));
  return reinterpret_cast<double (*)(double)>(address);
}

double sineOf(double x) {
  static const auto function = microsofts("sin");
  return function(x);
}

double cosineOf(double x) {
  static const auto function = microsofts("cos");
  return function(x);
}

}  // namespace

extern "C" {

double pow(double x, double y) { return static_cast<double>(powl(x, y)); }
double sin(double x) { return sineOf(x); }
double cos(double x) { return cosineOf(x); }
float sinf(float x) { return static_cast<float>(sineOf(x)); }
float cosf(float x) { return static_cast<float>(cosineOf(x)); }
double acosh(double x) { return static_cast<double>(wideAcosh(x)); }
float acoshf(float x) { return static_cast<float>(wideAcosh(x)); }
}
