#include "model/any_batch.hpp"

#include <algorithm>

#include "model/time_axis.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/lower.hpp"
#include "onnx/lower/without_feed.hpp"

namespace regrad {
namespace {

using TensorValues = std::map<std::string, Value>;

/// A prime, which no layer is likely to fit by chance.
constexpr int64_t kTrialBatch = 101;

TensorValues tensorsAtBatch(const onnx::File& file, const onnx::Names& inputs, int64_t batch,
                            Graph& graph) {
  graph.observer = onnx::WithoutFeed();
  onnx::LowerOptions options;
  for (TensorInfo info : file.inputs()) {
    if (std::ranges::count(inputs, info.name) > 0) info.shape[0] = batch;
    const Value value = options.bindings[info.name] = onnx::inputOf(graph, info);
    require(static_cast<bool>(value), "its input '{}' has no fixed rank", info.name);
  }
  try {
    RuleCounts counts;
    return onnx::lower(file, graph, options, counts).tensors;
  } catch (const NeedsFeed&) {
    fail("what {} does depends on the feed", graph.observer.target<onnx::WithoutFeed>()->culprit);
  }
}

/// The nodes whose results depend on the values of `inputs`.
std::vector<const onnx::NodeProto*> nodesOnSamples(const onnx::File& file,
                                                   const onnx::Names& inputs) {
  std::set<std::string> varying(inputs.begin(), inputs.end());
  const auto varies = [&](const std::string& name) {
    return !name.empty() && varying.contains(name);
  };
  std::vector<const onnx::NodeProto*> nodes;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    const bool reads = std::ranges::any_of(node.inputs, varies);
    if (node.is("Shape") || (!reads && std::ranges::none_of(node.captures, varies))) continue;
    // These may mix the samples, and leave no trace of that in a shape.
    const bool isAlongBatch = reads && varies(node.inputs[0]) && node.integer("axis", 1) == 0;
    const bool hasBody = std::ranges::any_of(
        node.attributes, [](const onnx::AttributeProto& given) { return !given.graphs.empty(); });
    require(!isAlongBatch && !hasBody && !node.is("MeanVarianceNormalization"),
            "{} may mix the samples", node.describe());
    varying.insert(node.outputs.begin(), node.outputs.end());
    nodes.push_back(&node);
  }
  return nodes;
}

std::shared_ptr<const onnx::File> withOpenReshapes(const onnx::File& file,
                                                   const onnx::Names& inputs,
                                                   const TensorValues& single) {
  onnx::GraphEditor editor(file);
  std::vector<onnx::GraphEditor::Input> changes;
  for (const onnx::NodeProto* node : nodesOnSamples(file, inputs)) {
    if (!node->is("Reshape") || node->inputs.size() != 2) continue;
    const Shape& shape = single.at(node->outputs[0]).shape();
    const onnx::TensorProto* stored = onnx::storedValue(file, node->inputs[1]);
    if (shape.empty() || (!isStatic(shape) && stored == nullptr)) continue;
    Ints sizes;
    if (isStatic(shape)) {
      sizes = sizesOf(shape);
    } else {
      const Tensor values = stored->decode();
      std::ranges::copy(values.values<int64_t>(), std::back_inserter(sizes));
    }
    if (sizes[0] != 1) continue;
    sizes[0] = std::ranges::count(sizes, -1) > 0 ? 0 : -1;
    const std::string name = editor.freshName(node->outputs[0] + ".shape");
    const Tensor open = Tensor::copy_of({sizes.data(), {std::ssize(sizes)}});
    editor.prependNode(onnx::nodeMessage(
        {.op = "Constant", .outputs = {name}, .attributes = {onnx::attributeOf("value", open)}}));
    changes.push_back({node, 1, name});
  }
  editor.setInputs(changes);
  return std::make_shared<const onnx::File>(editor.model());
}

bool stacks(Value one, Value all) {
  if (one.rank() == 0 || one.rank() != all.rank()) return false;
  for (int64_t axis = 1; axis < one.rank(); ++axis) {
    const Dim a = one.dim(axis), b = all.dim(axis);
    if (a.isStatic() != b.isStatic() || (a.isStatic() && a.get() != b.get())) return false;
  }
  return one.dim(0) == 1 && all.dim(0) == kTrialBatch;
}

}  // namespace

std::shared_ptr<const onnx::File> withAnyBatch(const onnx::File& file, const onnx::Names& inputs) {
  for (const TensorInfo& info : file.inputs()) {
    if (std::ranges::count(inputs, info.name) == 0) continue;
    if (const std::optional<std::string> cause = whyFirstAxisIsNoBatch(file, info))
      fail("the first axis of its input '{}' is fixed at 1, and is no batch: {}", info.name,
           *cause);
  }
  try {
    Graph forOne, forAll;
    const TensorValues single = tensorsAtBatch(file, inputs, 1, forOne);
    std::shared_ptr<const onnx::File> open = withOpenReshapes(file, inputs, single);
    const TensorValues batched = tensorsAtBatch(*open, inputs, kTrialBatch, forAll);
    for (const onnx::NodeProto* node : nodesOnSamples(file, inputs)) {
      // Its other results are the statistics of the batch.
      const size_t count = node->is("BatchNormalization") ? 1 : node->outputs.size();
      for (const std::string& name : std::span(node->outputs).first(count)) {
        require(name.empty() || stacks(single.at(name), batched.at(name)),
                "{} does not keep the samples along its first axis", node->describe());
      }
    }
    return open;
  } catch (const Error& error) {
    fail(
        "it was exported for a batch of 1, and a trial with {} fails: {}. Give the builder's "
        "inputs a first axis of 1, and a session will map the whole model over any batch",
        kTrialBatch, error.what());
  }
}

}  // namespace regrad
