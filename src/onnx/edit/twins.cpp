// Exports number their weights differently, and each merges those that are equal. So a use of a
// weight is matched with its like by value, and among equal values by the node's name.

#include "onnx/edit/twins.hpp"

#include <algorithm>

#include "base/digest.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/lifting.hpp"

namespace regrad::onnx {
namespace {

struct StoredUse : Use {
  std::string initializer;
  uint64_t digest = 0;
};

/// At any depth, and past any Identity.
std::vector<StoredUse> storedUsesIn(const File& file) {
  std::map<std::string, std::string> originals;
  std::map<std::string, uint64_t> digests;
  for (const TensorProto& tensor : file.graph().initializers) {
    originals[tensor.name()] = tensor.name();
    digests[tensor.name()] = Digest().tensor(file.initializer(tensor.name())).value();
  }
  std::vector<StoredUse> uses;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size() && !node.outputs.empty(); ++i) {
      const auto original = originals.find(node.inputs[i]);
      if (original == originals.end()) continue;
      if (node.is("Identity")) {
        originals[node.outputs[0]] = original->second;
      } else {
        uses.push_back({{&node, i}, original->second, digests.at(original->second)});
      }
    }
  });
  return uses;
}

/// Whether it has the same layers, though a tie may have made views of some weights.
bool hasLayersOf(const File& after, const File& before) {
  const auto isKept = [&](const NodeProto& node) {
    if (node.outputs.empty() || onlyRearranges(node) || node.is("Constant")) return true;
    const NodeProto* now = after.producer(node.outputs[0]);
    return now != nullptr && now->op == node.op && now->inputs.size() == node.inputs.size();
  };
  return std::ranges::all_of(before.graph().nodes, isKept) &&
         std::ranges::all_of(after.graph().nodes, [&](const NodeProto& node) {
           return node.outputs.empty() || onlyRearranges(node) || node.is("Constant") ||
                  before.producer(node.outputs[0]) != nullptr;
         });
}

/// The tensor of `after` that each use in `before` has become.
class Successors {
 public:
  Successors(const File& before, const File& after) : after_(after) {
    for (StoredUse& use : storedUsesIn(before)) uses_.emplace(use.digest, std::move(use));
  }

  /// Empty for a constant that `before` lacks. Nothing where it cannot be told.
  std::optional<std::string> of(const StoredUse& use) const {
    const auto [first, last] = uses_.equal_range(use.digest);
    if (first == last)
      return isWeightOperand(*use.node, use.input) ? std::nullopt : std::optional("");
    using Likeness = bool (*)(const StoredUse&, const StoredUse&);
    constexpr std::array<Likeness, 4> kClosestFirst = {
        [](const StoredUse& a, const StoredUse& b) {
          return a.node->label() == b.node->label() && a.input == b.input;
        },
        [](const StoredUse& a, const StoredUse& b) {
          return scopeOf(*a.node) == scopeOf(*b.node) && a.node->op == b.node->op;
        },
        [](const StoredUse& a, const StoredUse& b) { return a.initializer == b.initializer; },
        [](const StoredUse&, const StoredUse&) { return true; }};
    for (const Likeness isLike : kClosestFirst) {
      std::set<std::string> names;
      for (auto own = first; own != last; ++own) {
        const NodeProto* now = after_.producer(own->second.node->outputs[0]);
        if (now != nullptr && own->second.input < now->inputs.size() && isLike(own->second, use))
          names.emplace(after_.original(now->inputs[own->second.input]));
      }
      if (names.size() == 1) return *names.begin();
    }
    return std::nullopt;
  }

 private:
  const File& after_;
  std::multimap<uint64_t, StoredUse> uses_;
};

}  // namespace

std::shared_ptr<const File> withWeightsLike(const File& twin, const File& before, const File& after,
                                            FunctionRef<Tensor(const std::string&)> valueOf) {
  if (!hasLayersOf(after, before)) return nullptr;
  const Successors successors(before, after);
  GraphEditor editor(twin);
  Tensors values;
  // For an initializer and a tensor of `after`, the name that holds that tensor here.
  std::map<std::pair<std::string, std::string>, std::string> holders;
  // For a node's first result and an input of it, the name to read.
  std::map<std::pair<std::string, std::string>, std::string> rewired;
  for (const StoredUse& use : storedUsesIn(twin)) {
    const std::optional<std::string> successor = successors.of(use);
    if (!successor) return nullptr;
    if (successor->empty()) continue;
    std::string& holder = holders[{use.initializer, *successor}];
    if (holder.empty()) {
      holder =
          values.contains(use.initializer) ? editor.freshName(use.initializer) : use.initializer;
      values[holder] = valueOf(*successor);
      if (values[holder].shape() != twin.findInitializer(use.initializer)->shape()) return nullptr;
    }
    if (holder != use.initializer)
      rewired[{use.node->outputs[0], use.node->inputs[use.input]}] = holder;
  }
  editor.setTensors(values);
  return std::make_shared<const File>(editAll(editor.model(), Kind::node, [&](Message& node) {
    const Names inputs = node.texts(NodeField::input), outputs = node.texts(NodeField::output);
    if (outputs.empty()) return false;
    node.remove(NodeField::input);
    for (const std::string& input : inputs) {
      const auto other = rewired.find({outputs[0], input});
      node.add(NodeField::input, other != rewired.end() ? other->second : input);
    }
    return true;
  }));
}

}  // namespace regrad::onnx
