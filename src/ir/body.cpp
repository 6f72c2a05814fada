#include "ir/body.hpp"

#include "ir/graph.hpp"

namespace regrad {

const Body* bodyIn(const Node& node) {
  for (const auto& [name, attribute] : node.attributes()) {
    if (const auto* payload = std::get_if<std::shared_ptr<const Payload>>(&attribute))
      return dynamic_cast<const Body*>(payload->get());
  }
  return nullptr;
}

bool involves(const Node& node, FunctionRef<bool(const Node&)> test) {
  if (test(node)) return true;
  const Body* body = bodyIn(node);
  return body != nullptr && std::ranges::any_of(nodesBehind(body->results), [&](const Node* inner) {
           return involves(*inner, test);
         });
}

}  // namespace regrad
