#include "autodiff/reverse.hpp"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "autodiff/accumulate.hpp"
#include "autodiff/branches.hpp"
#include "autodiff/loops.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"

namespace regrad::autodiff {
namespace {

using ValueSet = std::unordered_set<Value>;

bool passesGradients(const Node& node) {
  const Primitive& op = node.op();
  return !node.is(ops::kStopGradient) && (op.gradient.rule != nullptr || op.expand != nullptr ||
                                          ops::isRequest(node) || node.is(ops::kScan));
}

/// One sweep from some values back to others.
class Sweep {
 public:
  /// With `independent`, nothing flows on from one of `wrt` to another that it is made from.
  Sweep(const Values& wrt, bool independent, RuleCounts& counts)
      : wrt_(wrt), varying_(wrt.begin(), wrt.end()), counts_(counts) {
    if (independent) sealed_ = varying_;
  }

  Values run(const Values& of, const Values& seeds) {
    const std::vector<const Node*> path = nodesBetween(of);
    for (size_t i = 0; i < of.size(); ++i) send(of[i], seeds[i], {});
    for (const Node* node : path | std::views::reverse) {
      const Origin& origin = node->origin();
      node->graph().within(origin ? makeOrigin(std::string(kGradientOrigin) + *origin) : origin,
                           [&] { stepBack(*node); });
    }
    Values gradients;
    for (const Value value : wrt_) gradients.push_back(gradientAt(value));
    return gradients;
  }

 private:
  /// The nodes behind `of` that vary with `wrt`. Only floating values vary.
  std::vector<const Node*> nodesBetween(const Values& of) {
    const int64_t oldest =
        std::ranges::min(wrt_, {}, [](Value v) { return v.node().id(); }).node().id();
    std::vector<const Node*> path;
    for (const Node* node : nodesBehind(of, [&](const Node& n) { return n.id() <= oldest; })) {
      const auto varies = [&](Value input) { return varying_.contains(input); };
      if (!passesGradients(*node) || std::ranges::none_of(node->inputs(), varies)) continue;
      path.push_back(node);
      untaken_.survey(*node);
      for (const Value output : node->outputs()) {
        if (isFloat(output.dtype())) varying_.insert(output);
      }
    }
    return path;
  }

  void stepBack(const Node& node) {
    Values g;
    for (const Value output : node.outputs()) {
      g.push_back(sealed_.contains(output) ? Value() : gradientAt(output));
    }
    if (std::ranges::none_of(g, &Value::operator bool)) return;
    const Values gradients = inputGradients(node, g);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i]) send(node.input(i), gradients[i], untaken_.masksFor(node, i));
    }
  }

  Values inputGradients(const Node& node, const Values& g) {
    if (const Primitive::Gradient& gradient = node.op().gradient; gradient.rule != nullptr) {
      ++counts_[std::string(gradient.name)];
      if (std::optional<Values> tamed = untaken_.gradients(node, g[0])) return *tamed;
      return gradient.rule(node, g);
    }
    if (node.is(ops::kScan) && !ops::bodyOf(node).options.stops) {
      std::vector<bool> wanted;
      for (const Value input : node.inputs()) wanted.push_back(varying_.contains(input));
      return scanGradient(node, g, wanted, counts_);
    }
    const auto define = node.is(ops::kScan) ? ops::replayed : node.op().expand;
    require(define != nullptr, "{} cannot be differentiated", node.op().name);
    const Values& inputs = node.inputs();
    Values gradients = Sweep(inputs, true, counts_).run(define(node), g);
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      // A value that is two of the inputs has its whole gradient in each place.
      if (std::find(inputs.begin(), input, *input) != input) gradients[input - inputs.begin()] = {};
    }
    return gradients;
  }

  void send(Value value, Value gradient, const Values& masks) {
    if (!gradient || !varying_.contains(value)) return;
    parts_[value].push_back(gradient);
    untaken_.receive(value, masks);
  }

  Value gradientAt(Value value) {
    Values& parts = parts_[value];
    if (parts.size() > 1) parts = {accumulate(parts)};
    return parts.empty() ? Value() : parts[0];
  }

  Values wrt_;
  ValueSet varying_;
  ValueSet sealed_;
  std::unordered_map<Value, Values> parts_;
  UntakenBranches untaken_;
  RuleCounts& counts_;
};

}  // namespace

Values backward(const Values& of, const Values& seeds, const Values& wrt, RuleCounts& counts) {
  return Sweep(wrt, false, counts).run(of, seeds);
}

std::vector<bool> influences(Value of, const Values& wrt) {
  ValueSet reached = {of};
  const std::vector<const Node*> nodes = nodesBehind({of});
  for (const Node* node : nodes | std::views::reverse) {
    const auto counts = [&](Value v) { return isFloat(v.dtype()) && reached.contains(v); };
    if (passesGradients(*node) && std::ranges::any_of(node->outputs(), counts)) {
      reached.insert(node->inputs().begin(), node->inputs().end());
    }
  }
  std::vector<bool> result;
  for (const Value value : wrt) result.push_back(reached.contains(value));
  return result;
}

}  // namespace regrad::autodiff
