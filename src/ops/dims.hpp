#pragma once

#include "ir/graph.hpp"

// Arithmetic on sizes, which stays static where it can, and the passage between Dims and tensors.

namespace regrad {

/// Static results that overflow are errors: clamp what a model supplies before adding to it.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);

namespace ops {

/// Rounds down. Dividing by zero is an error.
Dim floorDiv(Dim a, Dim b);
Dim minDim(Dim a, Dim b);
Dim maxDim(Dim a, Dim b);
Dim ifEqual(Dim a, Dim b, Dim then, Dim otherwise);
Dim ifLess(Dim a, Dim b, Dim then, Dim otherwise);

/// The product of the sizes.
Dim countOf(const Shape& shape);
/// countOf(a) / countOf(b), with equal sizes cancelled first, so that it is static where it can be.
Dim quotient(Shape a, Shape b);
/// The axes from `begin` up to `end`, both in [0, rank].
Shape subShape(const Shape& shape, int64_t begin, int64_t end);
Shape joined(Shape a, const Shape& b);
/// As NumPy broadcasts. Throws where they surely do not.
Shape broadcastShapes(const Shape& a, const Shape& b);
/// `axis` in [0, rank), where a negative one counts from the end. Throws if there is none such.
int64_t normalizeAxis(int64_t axis, int64_t rank);

/// A one-dimensional int64 tensor.
Value tensorOf(Graph& graph, const Shape& dims);
/// The elements of an integer tensor of static shape. It sees through the slices, gathers and
/// arithmetic that exporters compute shapes with, so that a static size stays static.
Shape elementsOf(Value tensor);
/// The elements of an integer tensor that must be known now, as in `requireConstant`.
inline Ints intsOf(Value tensor) { return sizesOf(elementsOf(tensor)); }
/// A size as a scalar of the type of `like`.
Value numberLike(Value like, Dim size);

}  // namespace ops
}  // namespace regrad
