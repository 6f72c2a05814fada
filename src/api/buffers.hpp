#pragma once

#include "regrad/inference.hpp"

namespace regrad {

using Buffers = std::map<std::string, MutableView>;

/// Copies into each buffer the result of its name. Throws, and writes to none, unless all fit.
void copyInto(const Buffers& buffers, const Tensors& results);

}  // namespace regrad
