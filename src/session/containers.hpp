#pragma once

#include <span>
#include <string>

#include "ir/graph.hpp"

// Plans see tensors alone, so sequences and maps are taken apart on the way in, and put together
// on the way out.

namespace regrad::session {

/// The name of the graph input for an item of a container.
std::string itemName(const std::string& container, size_t item);

/// The tensors in the containers of a feed, by those names.
Feed leavesOf(const Feed& feed);

/// What `value` stands for. It takes the contents of its leaves from the front of `leaves`.
Tensor assemble(Value value, std::span<const Tensor>& leaves);

}  // namespace regrad::session
