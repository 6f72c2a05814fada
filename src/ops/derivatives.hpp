#pragma once

#include <optional>

#include "ir/graph.hpp"

// Requests for derivatives, besides `gradientOf`, and gradients that replace the built-in ones.
// Differentiation replaces each request by the computation that it asks for.

namespace regrad::ops {

extern const Primitive kVjp;       ///< (wrt..., of..., a vector for each of `of`); "count" of wrt
extern const Primitive kJvp;       ///< (wrt..., of..., a vector for each of `wrt`); "count"
extern const Primitive kJacobian;  ///< (wrt, of); "axis" of the samples, or -1
extern const Primitive kSampleJacobians;  ///< (of, wrt...); "rows"
/// (results..., operands...) -> the results, whose gradient is that of the CustomGradient "rule"
extern const Primitive kCustomGradient;

bool isRequest(const Node& node);

/// The gradient for each of `wrt`, where `of` has the gradients `vectors`.
Values vjpOf(const Values& of, const Values& wrt, const Values& vectors);
/// The change in each of `of`, where `wrt` changes by `vectors`.
Values jvpOf(const Values& of, const Values& wrt, const Values& vectors);
/// Of shape [of..., wrt...]. With an `axis` along which both hold samples that do not mix, of shape
/// [samples, the other axes of `of`..., those of `wrt`...].
Value jacobianOf(Value of, Value wrt, std::optional<int64_t> axis = {});
/// For each of `wrt`, which all samples share: [of..., wrt...], where the first axis of `of` holds
/// samples that do not mix. With `areRows` they must be the rows of the inputs.
Values sampleJacobiansOf(Value of, const Values& wrt, bool areRows = false);

struct CustomGradient : Payload {
  /// A gradient for each operand, absent for zero. Those of the results may be absent too.
  std::function<Values(const Values& operands, const Values& results, const Values& g)> rule;
};

/// `results`, through which gradients reach `operands` by the rule, and by no other way.
Values withGradient(const Values& results, const Values& operands,
                    std::shared_ptr<const CustomGradient> gradient);

}  // namespace regrad::ops
