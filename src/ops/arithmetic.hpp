#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

/// The multiply-adds in the matrix products and convolutions of a node of static shapes, by their
/// direct algorithms. What a kernel computes twice to save memory counts once.
double multiplyAddsOf(const Node& node);

}  // namespace regrad::ops
