#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

/// `values`, with loops that neither carry, collect nor read what those do not need, and with one
/// for all that differ only in what they collect. The `given` values are taken as they are.
Values withLoopsPruned(const Values& values, const Values& given = {});

}  // namespace regrad::ops
