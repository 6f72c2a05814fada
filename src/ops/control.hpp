#pragma once

#include <string>

#include "ir/graph.hpp"

namespace regrad::ops {

extern const Primitive kStopGradient;
extern const Primitive kTag;  ///< "name"
extern const Primitive kCheck;
extern const Primitive kExpectShape;
extern const Primitive kGradient;  ///< (of, wrt...) -> a gradient for each of wrt

Value stopGradient(Value x);

/// `x` as a value of its own, which no pattern sees through or merges with an equal one. All that
/// is differentiated with respect to is tagged where it is made.
Value tag(Value x, const std::string& name);

/// `x`, if `ok`, a bool tensor of its shape, is true throughout. Otherwise the run fails with
/// `message`, in which "{}" stands for the first element of `x` at fault.
Value check(Value x, Value ok, const std::string& message);

/// `x`, whose shape must be `shape` once all sizes are known. The error calls it `what`.
Value expectShape(Value x, const Shape& shape, const std::string& what);

/// Asks for the gradients of the sum of `of`. Differentiation replaces the request.
Values gradientOf(Value of, const Values& wrt);

}  // namespace regrad::ops
