#include "ir/verify.hpp"

#include <set>

#include "ir/graph.hpp"

namespace regrad {
namespace {

void verifyUse(const Node& user, Value used) {
  const std::string_view name = user.op().name;
  require(&used.graph() == &user.graph(), "{} uses a value of another graph", name);
  require(used.node().id() < user.id(), "{} uses a value that comes after it", name);
  require(used.index() < std::ssize(used.node().types()), "{} uses a result that {} lacks", name,
          used.node().op().name);
}

}  // namespace

void verify(const Values& results) {
  std::set<std::string> inputs;
  for (const Node* node : nodesBehind(results)) {
    node->graph().within(node->origin(), [&] {
      for (const Value input : node->inputs()) verifyUse(*node, input);
      for (const Dim dim : node->dims()) {
        if (!dim.isStatic()) verifyUse(*node, dim.value());
      }
      require(node->op().infer(*node) == node->types(), "{} has the wrong type", node->op().name);
      if (node->is(kInput)) {
        const std::string key = InputKey::of(*node).describe();
        require(inputs.insert(key).second, "two inputs are {}", key);
      }
    });
  }
}

}  // namespace regrad
