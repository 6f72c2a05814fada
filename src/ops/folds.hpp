#pragma once

#include <limits>

#include "ir/graph.hpp"

// Ops that combine the elements along axes. A reduced axis stays, with size 1. Axes may be
// negative.

namespace regrad::ops {

extern const Primitive kSum;  ///< these four: "axes", sorted
extern const Primitive kProduct;
extern const Primitive kMax;
extern const Primitive kMin;
extern const Primitive kSumTo;  ///< dims: the shape
extern const Primitive kArgMax;
extern const Primitive kCumSum;
extern const Primitive kArgSort;  ///< dims: how many are kept

/// `fold` is one of the first four. No axes means no change.
Value reduce(const Primitive& fold, Value x, const Ints& axes);
inline Value sum(Value x, const Ints& axes) { return reduce(kSum, x, axes); }
inline Value prod(Value x, const Ints& axes) { return reduce(kProduct, x, axes); }
/// These two also take bool. Ties share the gradient evenly.
inline Value reduceMax(Value x, const Ints& axes) { return reduce(kMax, x, axes); }
inline Value reduceMin(Value x, const Ints& axes) { return reduce(kMin, x, axes); }
Value mean(Value x, const Ints& axes);
/// The sum of all elements, as a scalar.
Value total(Value x);
/// The adjoint of broadcasting from `shape` to that of `x`.
Value sumTo(Value x, const Shape& shape);

/// int64 positions of the greatest (or least) element: the first (or last) of equal ones.
Value argMax(Value x, int64_t axis, bool least = false, bool last = false);
Value cumSum(Value x, int64_t axis, bool exclusive = false, bool reversed = false);
/// The first `kept` of the int64 positions that sort `x` stably. NaN counts as the greatest value.
Value argSort(Value x, int64_t axis, bool descending, Dim kept);

/// The value that `function` leaves others of `dtype` unchanged with.
template <class T>
T neutral(Scalar function, DType dtype) {
  if (function == Scalar::add || function == Scalar::mul) return function == Scalar::add ? 0 : 1;
  if constexpr (std::is_floating_point_v<T>) {
    return (function == Scalar::min ? 1 : -1) * std::numeric_limits<T>::infinity();
  } else {
    const int bits = dtype == DType::boolean ? 1 : bitsOf(dtype) - (isSigned(dtype) ? 1 : 0);
    const uint64_t greatest = ~uint64_t{0} >> (64 - bits);
    return function == Scalar::min ? greatest : isSigned(dtype) ? ~greatest : 0;
  }
}

}  // namespace regrad::ops
