#include "runtime/observer.hpp"

#include <algorithm>

#include "ir/rewriter.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad {

Tensor Observer::operator()(Value value, const Values& context) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  Values wanted = {value};
  for (const Value more : context) ops::appendLeaves(more, wanted);
  const auto needsNoKeeping = [&](Value v) {
    return known_.contains(v) || v.is(kInput) || v.node().source() != Node::Source::data;
  };
  wanted.erase(std::remove_if(wanted.begin() + 1, wanted.end(), needsNoKeeping), wanted.end());

  // A derivative needs the whole way from its arguments, known or not.
  const auto isKnown = [&](const Node& node) {
    return node.types().size() == 1 && known_.contains(node.output());
  };
  const auto isRequest = [](const Node* node) {
    const Primitive& op = node->op();
    return !node->inputs().empty() && op.reference == nullptr && op.expand == nullptr &&
           !node->is(ops::kHostCall) && !node->is(ops::kHostResult) && !node->is(ops::kScan);
  };
  const bool resumes = std::ranges::none_of(nodesBehind(wanted, isKnown), isRequest);

  Graph graph;
  Rewriter copy(graph);
  Arguments arguments = arguments_;
  std::ignore = nodesBehind(wanted, [&](const Node& node) {
    require(!node.is(kInput) || InputKey::of(node).kind != InputKey::Kind::parameter,
            "it needs a size that differs between the trips of its loop");
    if (node.is(kSymbol)) {
      copy.substitute(node.output(), graph.scalar(arguments_.symbols.at(node.text("name"))));
    }
    if (!resumes || !isKnown(node)) return false;
    const Tensor& tensor = known_.at(node.output());
    const InputKey key{InputKey::Kind::observed, "", {std::ssize(arguments.observed)}};
    arguments.observed.push_back(tensor);
    copy.substitute(node.output(), graph.input(key, {tensor.dtype(), shapeOf(tensor.shape())}));
    return true;
  });
  graph.observer = Observer(runtime_, arguments);
  const Values copied = copy(wanted);
  if (const Tensor* constant = copied[0].constant()) return known_[value] = *constant;

  RuleCounts counts;
  std::vector<std::string> warnings;
  const std::vector<Tensor> results =
      Segments(runtime_, runtime_.compiler.prepare({copied}, counts, warnings))
          .run(arguments)
          .leaves;
  for (size_t i = 0; i < wanted.size(); ++i) known_[wanted[i]] = results[i];
  return results[0];
}

}  // namespace regrad
