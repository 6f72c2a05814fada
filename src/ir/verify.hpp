#pragma once

#include "ir/value.hpp"

namespace regrad {

/// Throws unless the computation of `results` is well formed: every node is of one graph, uses only
/// older nodes and has the types that its op infers, and no two inputs share a name.
void verify(const Values& results);

}  // namespace regrad
