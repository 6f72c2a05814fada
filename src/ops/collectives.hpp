#pragma once

#include <functional>

#include "ir/graph.hpp"

// Nodes that speak to the other ranks of a distributed job. Each takes the step's random key as
// its first operand, since what the others hold changes with the step: that keeps it from being
// folded. A plan must run each once, and those of kAllReduce in the order of their creation.

namespace regrad::ops {

/// The other ranks, as a node sees them. The calls are done with their memory when they return.
struct Peers : Payload {
  std::function<void(const std::string& label, std::span<double> values)> addUp;
  /// A null `term` stands for none.
  std::function<void(int64_t slot, const void* term, ThreadPool&)> startSum;
  /// Where a GPU copies the term in place of that call. Null if it is summed on the host.
  std::function<void*(int64_t slot)> placeOnGpu;
};

extern const Primitive kAllReduce;       ///< (key, x); "label", "peers"
extern const Primitive kStartAllReduce;  ///< (key, x if any) -> a token; "slot", "peers"

inline bool isCollective(const Node& node) {
  return node.is(kAllReduce) || node.is(kStartAllReduce);
}

/// The sum over the ranks of a small float64 tensor, which it waits for.
Value allReduce(const std::shared_ptr<const Peers>& peers, Value key, const std::string& label,
                Value x);
/// Hands `x`, which may be absent, to a sum that goes on beside the plan and ends after it.
/// The result is a bool[1] that says whether there is an `x`. It must be among the plan's results.
Value startAllReduce(const std::shared_ptr<const Peers>& peers, Value key, int64_t slot, Value x);

}  // namespace regrad::ops
