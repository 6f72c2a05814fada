#include "onnx/export/standard.hpp"

#include "onnx/export/declarations.hpp"
#include "onnx/export/forks.hpp"
#include "onnx/export/writer.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/parts.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/lowerings/stable_forms.hpp"
#include "onnx/lower/requests.hpp"
#include "onnx/lower/without_feed.hpp"
#include "ops/ops.hpp"
#include "ops/scan_pruning.hpp"

namespace regrad::onnx {
namespace {

/// The node, then all those in its subgraphs.
std::vector<const NodeProto*> nodesWithin(const NodeProto& node) {
  std::vector<const NodeProto*> nodes = {&node};
  for (const AttributeProto& attribute : node.attributes) {
    for (const GraphProto& body : attribute.graphs) {
      forEachNode(body, [&](const NodeProto& inner) { nodes.push_back(&inner); });
    }
  }
  return nodes;
}

/// Whether ONNX's checker takes the node as one of its own domain in `opset`, and ONNX Runtime too.
bool isStandard(const NodeProto& node, int64_t opset) {
  if (node.is("GroupNormalization")) return opset >= 21;
  return node.domain.empty() && !node.is("SimplifiedLayerNormalization") &&
         node.integer("layout", 0) == 0;
}

/// Whether ONNX infers a wrong shape for `y`, the result of a pool over `x`. Before opset 22 it
/// counts a last window that would start past the input, which no runtime computes.
bool isMiscounted(const NodeProto& pool, Value x, Value y) {
  const auto setting = [&](std::string_view name, int64_t i, int64_t otherwise) {
    const AttributeProto* list = pool.attribute(name);
    return list != nullptr && i < std::ssize(list->integers) ? list->integers[i] : otherwise;
  };
  for (int64_t rank = x.rank() - 2, i = 0; i < rank; ++i) {
    const Dim reach = (y.dim(i + 2) - 1) * setting("strides", i, 1) +
                      Dim(setting("kernel_shape", i, 1) - 1) * setting("dilations", i, 1) + 1;
    const Dim rest = x.dim(i + 2) + setting("pads", i, 0) + setting("pads", rank + i, 0) - reach;
    if (rest.isStatic() && rest.get() > 0) return true;
  }
  return false;
}

/// What the nodes read, and the inputs and outputs of the graph.
std::set<std::string> namesUsed(const GraphProto& graph, const std::vector<NodeProto>& nodes) {
  std::set<std::string> names;
  for (const NodeProto& node : nodes) {
    for (std::string& name : namesRead(node)) names.insert(std::move(name));
  }
  for (const auto* list : {&graph.inputs, &graph.outputs}) {
    for (const ValueInfo& info : *list) names.insert(info.name);
  }
  return names;
}

/// Of another domain, the newest version that a node has. The others must be the same in that.
Opsets importsFor(const std::vector<NodeProto>& nodes, int64_t opset) {
  std::vector<const NodeProto*> others;
  for (const NodeProto& node : nodes) {
    std::ranges::copy_if(nodesWithin(node), std::back_inserter(others),
                         [](const NodeProto* inner) { return !inner->domain.empty(); });
  }
  Opsets opsets = {{"", opset}};
  for (const NodeProto* node : others)
    opsets[node->domain] = std::max(opsets[node->domain], node->opset);
  for (const NodeProto* node : others) {
    const NodeProto moved{.domain = node->domain, .op = node->op, .opset = opsets[node->domain]};
    require(findOp(moved) == findOp(*node), "{} is of version {} of {}, and others are of {}",
            node->describe(), node->opset, node->domain, moved.opset);
  }
  return opsets;
}

/// The newest version of ONNX's own domain that the model or a part of it has.
int64_t newestOpsetOf(const File& file) {
  const auto own = file.opsets().find("");
  int64_t newest = own == file.opsets().end() ? kOldestWritten : own->second;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (node.hasOwnOpset && node.domain.empty()) newest = std::max(newest, node.opset);
  });
  return newest;
}

Value untagged(Value value) { return value && value.is(ops::kTag) ? value.operand(0) : value; }

/// A model that no feed could run.
class Invalid : public Error {
 public:
  using Error::Error;
};

/// A model, lowered and differentiated once, and written in any opset.
class Exporter {
 public:
  /// With `onlyUnifies`, no node is rewritten unless it has another meaning in the opset.
  Exporter(const File& file, bool onlyUnifies) : file_(file), onlyUnifies_(onlyUnifies) {
    graph_.observer = WithoutFeed();
  }

  void prepare(Differentiate differentiate) {
    requireSupported(file_);
    RuleCounts counts;
    const LowerOptions chosen = options();
    try {
      lowered_ = lower(file_, graph_, chosen, counts).tensors;
    } catch (const Error& error) {
      throw Invalid(error.what());
    }
    Values values;
    for (const auto& [name, value] : lowered_) values.push_back(value);
    values = ops::withLoopsPruned(differentiate(values));
    for (size_t i = 0; const auto& [name, value] : lowered_) tensors_[name] = values[i++];
  }

  Writer writeNodes(int64_t opset) {
    std::set<std::string> taken;
    collectNames(file_.graph(), taken);
    Writer writer(graph_, opset, std::move(taken));
    writer.adopt("", unknownKey_);
    for (const auto& [name, value] : tensors_) {
      if (file_.producer(name) == nullptr) writer.adopt(name, value);
    }
    for (const NodeProto& node : file_.graph().nodes) writeNode(node, writer);
    return writer;
  }

  std::shared_ptr<const File> assemble(const std::vector<NodeProto>& nodes, int64_t opset) const;

  const WithoutFeed& lack() const { return *graph_.observer.target<WithoutFeed>(); }

 private:
  void dropUnusedInitializers(std::vector<Message>& initializers,
                              const std::vector<NodeProto>& nodes) const;
  void declare(Message& graph, bool hasOwnNodes) const;

  LowerOptions options() {
    LowerOptions options{.randomKey = randomKey_};
    for (const TensorInfo& input : file_.inputs()) {
      const Value value = options.bindings[input.name] = inputOf(graph_, input);
      if (value) continue;
      // The vector of a product has no rank if that of its tensor depends on the feed.
      require(input.kind == TensorView::Kind::tensor && vectors_.contains(input.name),
              "input '{}' must be declared as a tensor with a shape", input.name);
      options.bindings[input.name] = flatInputOf(graph_, input);
    }
    // A tag keeps a weight from being folded into constants, which would store it twice.
    const Names overridable = file_.overridableInputs();
    for (const TensorInfo& info : file_.initializerInfo()) {
      const bool isWeight = isFloat(info.dtype) ? !info.shape.empty() ||
                                                      std::ranges::count(overridable, info.name) > 0
                                                : !info.shape.empty() && bitsOf(info.dtype) <= 8;
      if (isWeight) options.tagged.insert(info.name);
    }
    return options;
  }

  Values resultsOf(const NodeProto& node) const {
    Values results;
    for (const std::string& name : node.outputs) {
      results.push_back(name.empty() ? Value() : lowered_.at(name));
    }
    return results;
  }

  void writeNode(const NodeProto& node, Writer& writer) {
    const auto forEachOutput = [&](void (Writer::*use)(const std::string&, Value)) {
      for (const std::string& name : node.outputs) {
        if (!name.empty()) (writer.*use)(name, tensors_.at(name));
      }
    };
    if (!canStay(node, writer.opset())) {
      try {
        // Nothing is defined until all is known to be writable.
        for (const std::string& name : node.outputs) {
          if (!name.empty()) writer.nameOf(tensors_.at(name));
        }
        return forEachOutput(&Writer::define);
      } catch (const NotWritable&) {
        if (node.domain.empty() || node.isGradient()) throw;
      }
    }
    writer.keep(node);
    forEachOutput(&Writer::adopt);
  }

  /// Whether a node's own work, as lowered, includes the primitive `op`.
  bool involves(const NodeProto& node, const Primitive& op) const {
    int64_t newest = -1;
    for (const std::string& name : namesRead(node)) {
      const auto read = lowered_.find(name);
      if (read != lowered_.end() && !read->second.is(kConstant)) {
        newest = std::max(newest, read->second.node().id());
      }
    }
    Values results;
    for (const std::string& name : node.outputs) {
      if (!name.empty()) results.push_back(lowered_.at(name));
    }
    const auto nodes = nodesBehind(results, [&](const Node& n) { return n.id() <= newest; });
    return std::ranges::any_of(nodes, [&](const Node* n) {
      return regrad::involves(*n, [&](const Node& inner) { return inner.is(op); });
    });
  }

  // A node means the same in another opset if it lowers to the same values there.
  bool canStay(const NodeProto& node, int64_t opset) {
    const std::vector<const NodeProto*> nodes = nodesWithin(node);
    const auto isOfOpset = [&](const NodeProto* n) {
      return !n->domain.empty() || n->opset == opset || n->is("Identity");
    };
    if (onlyUnifies_ && std::ranges::all_of(nodes, isOfOpset)) return true;
    // A derivative must see the random numbers that the result did.
    if (!std::ranges::all_of(nodes, [&](const NodeProto* n) { return isStandard(*n, opset); }) ||
        (!onlyUnifies_ && involves(node, ops::kRandom))) {
      return false;
    }
    if (opset < 22 && node.integer("ceil_mode", 0) != 0 &&
        isMiscounted(node, lowered_.at(node.inputs[0]), lowered_.at(node.outputs[0]))) {
      return false;
    }
    // Where the node's own result is not finite, it would spoil a derivative that reads it.
    const Value first = node.outputs.empty() ? Value() : resultsOf(node)[0];
    if (hasRequests_ && first && hasStableForm(node, first)) return false;
    if (node.opset == opset && std::ranges::all_of(nodes, isOfOpset)) return true;
    if (nodes.size() > 1) return false;
    if (node.is("Constant") && node.attribute("value")) return true;
    try {
      NodeProto moved = node;
      moved.hasOwnOpset = false;
      const Values results = lowerAlone(moved, {{"", opset}}, lowered_, graph_);
      const auto isSame = [&](const std::string& name, Value result) {
        return name.empty() || lowered_.at(name) == result || untagged(lowered_.at(name)) == result;
      };
      // No two calls of the host, and no two loops or draws, are equal.
      return std::ranges::equal(node.outputs, results, isSame) || involves(node, ops::kHostCall) ||
             involves(node, ops::kScan) || involves(node, ops::kRandom);
    } catch (const Error&) {
      return false;
    }
  }

  const File& file_;
  bool onlyUnifies_;
  std::map<std::string, std::string> vectors_ = vectorsOf(file_);
  bool hasRequests_ = hasRequests(file_);
  Graph graph_;
  /// Unknown, so that no draw is folded into a constant. The runtime's generator takes its place.
  Value unknownKey_ = graph_.standIn({DType::int64, {2}});
  Value randomKey_ = ops::cast(ops::randomUniform(unknownKey_, 0, {2}) * 0x1p24, DType::int64);
  std::map<std::string, Value> lowered_;
  std::map<std::string, Value> tensors_;  ///< the same, differentiated
};

// A lowering may have made a constant of its own from an initializer, such as a packed one.
void Exporter::dropUnusedInitializers(std::vector<Message>& initializers,
                                      const std::vector<NodeProto>& nodes) const {
  const std::set<std::string> before = namesUsed(file_.graph(), file_.graph().nodes);
  const std::set<std::string> after = namesUsed(file_.graph(), nodes);
  std::erase_if(initializers, [&](const Message& tensor) {
    const std::string name = tensor.text(TensorField::name);
    return before.contains(name) && !after.contains(name);
  });
}

void Exporter::declare(Message& graph, bool hasOwnNodes) const {
  Declarer declarer(hasOwnNodes);
  const auto declareEach = [&](int field, const std::vector<ValueInfo>& infos) {
    auto next = infos.begin();
    graph.editChildren(field, [&](Message message) -> std::optional<Message> {
      const ValueInfo& info = *next++;
      const bool isInput = field == GraphField::input;
      if (isInput && file_.findInitializer(info.name) != nullptr) return std::nullopt;
      const bool isLike = isInput && vectors_.contains(info.name);
      const Value value = tensors_.at(isLike ? vectors_.at(info.name) : info.name);
      if (isInput && value.dtype() != info.dtype) return std::nullopt;
      return declarer(std::move(message), info, value);
    });
  };
  declareEach(GraphField::input, file_.graph().inputs);
  declareEach(GraphField::output, file_.graph().outputs);
}

std::shared_ptr<const File> Exporter::assemble(const std::vector<NodeProto>& nodes,
                                               int64_t opset) const {
  Message graph = file_.message().child(ModelField::graph);
  // A node that stays is written as it came, unless it may call a function.
  std::map<Names, Message> originals;
  for (Message& node : graph.children(GraphField::node)) {
    if (file_.message().has(ModelField::functions)) break;
    originals.emplace(node.texts(NodeField::output), std::move(node));
  }
  graph.remove(GraphField::node).remove(kValueInfoField);
  // Each new node would have to move these lists, which follow the nodes.
  std::map<int, std::vector<Message>> later;
  for (const int field : {GraphField::initializer, GraphField::input, GraphField::output}) {
    later[field] = graph.children(field);
    graph.remove(field);
  }
  for (const NodeProto& node : nodes) {
    const auto original = node.opset == 0 ? originals.end() : originals.find(node.outputs);
    Message message = original == originals.end() ? nodeMessage(node) : original->second;
    if (node.opset != 0) message = withSoundBodies(std::move(message), node, resultsOf(node));
    graph.add(GraphField::node, std::move(message));
  }
  if (!file_.message().has(ModelField::parts))
    dropUnusedInitializers(later[GraphField::initializer], nodes);
  for (auto& [field, list] : later) {
    for (Message& entry : list) graph.add(field, std::move(entry));
  }
  declare(graph, std::ranges::count(nodes, 0, &NodeProto::opset) > 0);
  Message model = withGraph(file_.message(), std::move(graph), importsFor(nodes, opset));
  model = editAll(std::move(model), Kind::node, [](Message& node) {
    const bool hadOwn = node.has(NodeField::ownOpset);
    node.remove(NodeField::ownOpset);
    return hadOwn;
  });
  return std::make_shared<const File>(std::move(model.remove(ModelField::functions)));
}

/// Writes a model whole, or else once for each branch of an If that stands in the way.
class Conversion {
 public:
  Conversion(Differentiate differentiate, bool onlyUnifies)
      : differentiate_(differentiate), onlyUnifies_(onlyUnifies) {}

  SharedFile write(const File& file, std::optional<int64_t> opset, int forks) const {
    int64_t version = opset.value_or(newestOpsetOf(file));
    Exporter exporter(file, onlyUnifies_);
    try {
      exporter.prepare(differentiate_);
      while (true) {
        Writer writer = exporter.writeNodes(version);
        const auto& [needed, cause] = writer.needed();
        if (needed <= version) return exporter.assemble(writer.finish(), version);
        require(!opset, "{} needs opset {}; ask for that, or for none", cause, needed);
        version = needed;
      }
    } catch (const NeedsFeed&) {
      for (const NodeProto& node : file.graph().nodes) {
        if (node.outputs == exporter.lack().fork && node.is("If") && forks < kMostForks)
          return writeForked(file, node, opset, forks + 1);
      }
      fail(
          "what {} does is known only from a feed. Make its axes, steps or number of trips "
          "constants "
          "of the model, or fix the shapes of the inputs",
          exporter.lack().culprit);
    }
  }

 private:
  static constexpr int kMostForks = 6;  ///< on one path; each may double the model's nodes

  SharedFile writeForked(const File& file, const NodeProto& fork, std::optional<int64_t> opset,
                         int forks) const {
    const auto variant = [&](std::string_view branch) -> Variant {
      try {
        return {write(*withBranch(file, fork, branch), opset, forks), ""};
      } catch (const Invalid& error) {
        return {nullptr, error.what()};
      }
    };
    const SharedFile condition = write(*conditionOf(file, fork), opset, forks);
    const Variant then = variant("then_branch"), otherwise = variant("else_branch");
    if (!then.file && !otherwise.file) throw Invalid(otherwise.fault);
    std::set<int64_t> versions;
    for (const SharedFile& part : {condition, then.file, otherwise.file}) {
      if (part) versions.insert(part->opsets().at(""));
    }
    // Branches of an If may differ in shape from that opset on.
    if (*versions.begin() < kOldestWritten) {
      require(!opset, "{} needs opset {}; ask for that, or for none", fork.describe(),
              kOldestWritten);
      versions.insert(kOldestWritten);
    }
    if (versions.size() > 1) return writeForked(file, fork, *versions.rbegin(), forks);
    return joinVariants(file, *condition, then, otherwise);
  }

  Differentiate differentiate_;
  bool onlyUnifies_;
};

}  // namespace

std::shared_ptr<const File> inStandardOps(const File& file, std::optional<int64_t> opset,
                                          Differentiate differentiate) {
  require(!opset || (*opset >= 1 && *opset <= kNewestOpset), "the opset must be 1 to {}, not {}",
          kNewestOpset, opset.value_or(0));
  return Conversion(differentiate, !opset && !hasRequests(file)).write(file, opset, 0);
}

}  // namespace regrad::onnx
