#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

/// The connectionist temporal classification loss of each sample: minus the logarithm of the
/// probability of all the paths that spell its target. `logProbs` is [T, N, C], the integer
/// `targets` are [N, S], and the lengths [N] say how much of each counts. The result is [N]. Where
/// no path fits, it is infinite and has a zero gradient.
///
/// The recurrence is unrolled, so a dynamic T ties the graph to its size.
Value ctcLoss(Value logProbs, Value targets, Value inputLengths, Value targetLengths,
              int64_t blank);

}  // namespace regrad::ops
