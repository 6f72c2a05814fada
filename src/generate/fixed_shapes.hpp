#pragma once

#include "generate/probe.hpp"

// A decoder's masks and positions have shapes that grow with its cache. These rewrites leave the
// count of earlier tokens in values alone, so that it needs no plan of its own.

namespace regrad::generate {

/// Without the tensors that are only counted or looked up in, such as a mask of ones.
Values withoutGrowingOperands(const Values& results, Probes& probes);

/// `mask`, whose last axis has a column for each token so far, with `capacity` columns. The added
/// ones hold anything.
Value withCapacity(Value mask, Dim capacity, Probes& probes);

/// Whatever still grows, and follows from the lengths alone, is computed by a small plan ahead of
/// the others. Only that one is then made for each length.
Values withGrowingPartsFirst(const Values& results, const Lengths& lengths, Probes& probes);

}  // namespace regrad::generate
