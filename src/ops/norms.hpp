#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

extern const Primitive kNormalize;      ///< "epsilon", "centre"
extern const Primitive kNormalizeGrad;  ///< (dy, x)
extern const Primitive kMoments;        ///< "begin", "end"

/// d / sqrt(mean(d d) + epsilon) along the last axis, where d is x - mean(x) if `centre`, and else
/// x. Layer, RMS, instance and group normalisation are this, between reshapes; for the last two,
/// reshape [N, C, spatial...] to [N, groups, rest], and a pattern keeps it channels-last.
Value normalize(Value x, double epsilon, bool centre = true);

struct Moments {
  Value mean;
  Value variance;  ///< biased
};

/// Over the axes from `begin` up to `end`, which stay with size 1. Batch normalisation is fastest
/// as (x - mean) * (scale / sqrt(variance + epsilon)) + bias, on channelsLast(x).
Moments moments(Value x, int64_t begin, int64_t end);

}  // namespace regrad::ops
