#pragma once

#include "ir/pattern.hpp"

namespace regrad::rewrites {

/// For the last rewrite, after differentiation.
Pattern roundedActivations();

}  // namespace regrad::rewrites
