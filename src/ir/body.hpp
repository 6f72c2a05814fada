#pragma once

#include "base/function_ref.hpp"
#include "ir/node.hpp"

namespace regrad {

/// A computation that a node runs, as a loop does. It reads nothing of the graph around it. Unlike
/// other payloads, two that are alike are one, so asking twice for a loop gives one node.
struct Body : Payload {
  virtual bool isLike(const Body& other) const = 0;
  Values results;
};

/// Null for most nodes.
const Body* bodyIn(const Node& node);

/// Whether the node passes the test, or one in its body does, at any depth.
bool involves(const Node& node, FunctionRef<bool(const Node&)> test);

}  // namespace regrad
