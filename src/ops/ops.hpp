#pragma once

#include <vector>

#include "ops/containers.hpp"
#include "ops/control.hpp"
#include "ops/dims.hpp"
#include "ops/elementwise.hpp"
#include "ops/folds.hpp"
#include "ops/host.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/norms.hpp"
#include "ops/softmax.hpp"
#include "ops/sources.hpp"
#include "ops/updates.hpp"
#include "ops/windows.hpp"

namespace regrad::ops {

/// Every op but the inputs, symbols and constants of the graph itself.
const std::vector<const Primitive*>& primitives();
const std::vector<const Primitive*>& elementwisePrimitives();

}  // namespace regrad::ops
