#pragma once

#include "ir/pattern.hpp"

namespace regrad::rewrites {

/// For a rewrite of its own, before any other folds the codes of small weights into floats.
Pattern productsOnCodes();
/// For the last rewrite, after differentiation.
Pattern roundedActivations();

}  // namespace regrad::rewrites
