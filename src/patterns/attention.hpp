#pragma once

#include "ir/rewriter.hpp"

namespace regrad::rewrites {

/// Matches a matmul that is softmax(q k' + mask) v, with numbers that scale q, k or their product.
Replacement recogniseAttention(const Node& node);

}  // namespace regrad::rewrites
