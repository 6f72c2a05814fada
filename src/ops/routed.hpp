#pragma once

#include "ops/quantized.hpp"

// Products in which each row meets one of several matrices, as in a mixture of experts. No shape
// depends on the routes, which are int64 in [0, count), so one plan serves them all.

namespace regrad::ops {

/// (x[rows, k], routes[rows], w[count, n, k]) -> [rows, n]; "transposed", as in kPackedMatmul. With
/// "bits", the parts of a PackedMatrix of count x n rows stand in the place of `w`. dims: count
extern const Primitive kRoutedMatmul;
/// (a[rows, n], routes, b[rows, k]) -> [count, n, k]: the sum of the outer products of the rows of
/// each route. dims: count
extern const Primitive kRoutedOuter;

/// Each row of `x` times the matrix of `w` that its route names, or times the transpose of that.
Value routedMatmul(Value x, Value routes, Value w, bool transposed);
/// Times the transpose, where `w` is a stack of `count` matrices.
Value routedMatmul(Value x, Value routes, const PackedMatrix& w, Dim count);

}  // namespace regrad::ops
