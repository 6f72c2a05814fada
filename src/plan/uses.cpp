#include "plan/uses.hpp"

namespace regrad::plan {

Uses::Uses(const Computation& computation) {
  const Values values = computation.values();
  int64_t waiting = 0;
  const auto reach = [&](Value value, bool isForResults) {
    Entry& first = entries_[value.node().output()];
    waiting += std::exchange(first.isReached, true) ? 0 : 1;
    first.isForResults |= isForResults;
  };
  int64_t id = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    entries_[values[i]].isKept = true;
    reach(values[i], i < computation.results.size());
    id = std::max(id, values[i].node().id());
  }
  // Most nodes of a graph that was built for a computation are in it, so a sweep beats a search.
  for (; waiting > 0; --id) {
    const Node& node = values[0].graph().node(id);
    const Entry& entry = entries_.of(node.output());
    if (!entry.isReached) continue;
    --waiting;
    nodes_.push_back(&node);
    for (const Value input : node.inputs()) reach(input, entry.isForResults);
  }
  std::ranges::reverse(nodes_);
  for (const Node* node : nodes_) {
    for (const Value input : node->inputs()) {
      auto& users = entries_[input].users;
      if (users.empty() || users.back() != node) users.push_back(node);
    }
  }
}

}  // namespace regrad::plan
