#pragma once

#include <optional>
#include <span>

#include "ir/node.hpp"
#include "kernels/epilogue.hpp"

namespace regrad::backends {

/// The epilogue with which the kernel of `node` computes `chain` too, if there is one.
std::optional<kernels::Epilogue> epilogueOf(const Node& node, std::span<const Node* const> chain);

}  // namespace regrad::backends
