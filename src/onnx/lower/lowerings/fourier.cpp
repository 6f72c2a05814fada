#include "onnx/lower/lowerings/fourier.hpp"

#include <bit>
#include <numbers>

#include "base/element.hpp"

// The transform is made of matrix products, so it has their speed and their derivatives.

namespace regrad::onnx {
namespace {

/// The longest transform that is a single product. Its two tables then fit in an L2 cache.
constexpr int64_t kLongestDirect = 256;
/// The squares of positions must fit in 64 bits.
constexpr int64_t kLongest = int64_t{1} << 30;

template <class Move>
Complex each(const Complex& x, Move move) {
  return {move(x.real), x.imaginary ? move(x.imaginary) : Value()};
}

/// The complex product, for `times` a product of real tensors.
Complex multiply(
    const Complex& a, const Complex& b,
    Value (*times)(Value, Value) = [](Value x, Value y) { return x * y; }) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

/// The constant exp(2 pi i turns(index) / period), in the type of `like`. Quarter turns are exact.
Complex rootsOfUnity(Value like, const Ints& shape, int64_t period,
                     FunctionRef<int64_t(const Index&)> turns) {
  Tensor real(like.dtype(), shape);
  Tensor imaginary(like.dtype(), shape);
  forEachIndex(shape, [&](const Index& index, int64_t position) {
    const int64_t k = turns(index) % period;
    const double angle =
        2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(period);
    const auto exact = [&](double x) { return 4 * k % period == 0 ? std::round(x) : x; };
    storeElement(like.dtype(), real.mutable_data(), position, exact(std::cos(angle)));
    storeElement(like.dtype(), imaginary.mutable_data(), position, exact(std::sin(angle)));
  });
  return {like.graph().constant(real), like.graph().constant(imaginary)};
}

/// The last axis cut, or padded with zeros, to `size`.
Complex resized(const Complex& x, int64_t size) {
  return each(x, [&](Value part) {
    const Value kept = sliceAxis(part, -1, 0, minDim(part.dim(-1), size));
    Shape shape = part.shape();
    shape.back() = size;
    return pad(kept, Shape(part.rank(), 0), shape, Ints(part.rank(), 1));
  });
}

/// Cooley and Tukey: with j = j1 b + j2 and k = k1 + a k2, a transform of length a b is one of
/// length a over j1, a turn by j2 k1, and one of length b over j2.
Complex factored(const Complex& x, int64_t a, int64_t b, int sign) {
  const Shape outer = subShape(x.real.shape(), 0, x.real.rank() - 1);
  Complex y = each(x, [&](Value v) { return transposeMatrix(reshape(v, {countOf(outer), a, b})); });
  const Complex turns =
      rootsOfUnity(x.real, {b, a}, a * b, [&](const Index& at) { return sign * at[0] * at[1]; });
  y = fourier(each(multiply(fourier(y, a, a, sign), turns), transposeMatrix), b, b, sign);
  return each(y, [&](Value v) { return reshape(transposeMatrix(v), joined(outer, {a * b})); });
}

/// Bluestein: 2 j k = j^2 + k^2 - (k - j)^2, so a transform of any length is a convolution, which
/// transforms of a longer and easier length compute.
Complex byConvolution(const Complex& x, int64_t length, int sign) {
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  const Complex chirp = rootsOfUnity(x.real, {length}, 2 * length,
                                     [&](const Index& at) { return sign * at[0] * at[0]; });
  const Complex filter = rootsOfUnity(x.real, {size}, 2 * length, [&](const Index& at) {
    const int64_t distance = std::min(at[0], size - at[0]);
    return -sign * distance * distance;
  });
  const Complex response = each(fourier(filter, size, size, -1), [&](Value v) { return v / size; });
  const Complex spectrum = multiply(fourier(multiply(x, chirp), size, size, -1), response);
  return multiply(fourier(spectrum, size, length, 1), chirp);
}

}  // namespace

Complex fourier(const Complex& x, int64_t length, int64_t bins, int sign) {
  require(length > 0 && length <= kLongest, "a transform cannot have the length {}", length);
  if (length <= kLongestDirect) {
    const Dim given = x.real.dim(-1);
    const int64_t rows = given.isStatic() ? std::min(given.get(), length) : length;
    const Complex table = rootsOfUnity(x.real, {rows, bins}, length,
                                       [&](const Index& at) { return sign * at[0] * at[1]; });
    return multiply(resized(x, rows), table, matmul);
  }
  auto factor = static_cast<int64_t>(std::sqrt(length));
  while (length % factor != 0) --factor;
  const Complex whole = resized(x, length);
  return resized(factor > 1 ? factored(whole, factor, length / factor, sign)
                            : byConvolution(whole, length, sign),
                 bins);
}

}  // namespace regrad::onnx
