#include "onnx/edit/adapters.hpp"

#include <algorithm>
#include <map>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

/// An initializer as a node sees it, through any copies, casts and transposes of a matrix.
struct Source {
  const TensorProto* tensor;
  DType dtype;
  bool isTransposed = false;
};

bool passesOn(const NodeProto& node) {
  return !node.inputs.empty() && (node.is("Identity") || node.is("Cast") || node.is("Transpose"));
}

std::optional<Source> sourceOf(const File& file, std::string_view name) {
  std::optional<DType> cast;
  bool isTransposed = false, isPermuted = false;
  for (const NodeProto* node = file.producer(name); node && passesOn(*node);
       node = file.producer(name)) {
    if (node->is("Cast") && !cast) cast = dtypeFromCode(node->integer("to", 0));
    if (node->is("Transpose")) {
      const AttributeProto* perm = node->attribute("perm");
      isTransposed ^= !perm || perm->integers != Ints{0, 1};
      isPermuted = true;
    }
    name = node->inputs[0];
  }
  const TensorProto* tensor = file.findInitializer(name);
  if (!tensor || !tensor->dtype() || (isPermuted && tensor->shape().size() != 2)) return {};
  return Source{tensor, cast.value_or(*tensor->dtype()), isTransposed};
}

/// The adapter that this node alone would want, if it is a layer.
std::optional<Adapter> layerOf(const File& file, const NodeProto& node) {
  if (node.inputs.size() < 2 || node.outputs.size() != 1) return {};
  const std::optional<Source> source = sourceOf(file, node.inputs[1]);
  if (!source) return {};
  const Ints& shape = source->tensor->shape();
  Adapter layer{.weight = source->tensor->name(),
                .dtype = source->dtype,
                .isMergeable = isFloat(*source->tensor->dtype())};
  if (node.op == "MatMulNBits" && node.inputs.size() > 2) {
    const std::optional<Source> scales = sourceOf(file, node.inputs[2]);
    if (scales) layer.dtype = scales->dtype;
    layer.inputs = node.integer("K", 0);
    layer.outputs = node.integer("N", 0);
  } else if ((node.is("MatMul") || node.is("Gemm")) && shape.size() == 2) {
    layer.isTransposed = source->isTransposed == (node.integer("transB", 0) != 0);
    layer.inputs = shape[layer.isTransposed ? 0 : 1];
    layer.outputs = shape[layer.isTransposed ? 1 : 0];
  } else if (node.is("Conv") && shape.size() > 2 && node.integer("group", 1) == 1) {
    layer.inputs = shape[1];
    layer.outputs = shape[0];
    layer.taps.assign(shape.begin() + 2, shape.end());
  }
  if (!isFloat(layer.dtype) || layer.inputs <= 0 || layer.outputs <= 0) return {};
  return layer;
}

bool serves(const Adapter& adapter, const Adapter& layer) {
  return adapter.weight == layer.weight && adapter.dtype == layer.dtype;
}

/// The model in which `edit` has been shown each layer, and may have added nodes to go after it.
Message editLayers(
    const File& file,
    FunctionRef<std::vector<Message>(Message&, const NodeProto&, const Adapter&)> edit) {
  return editAll(file.message(), Kind::graph, [&](Message& graph) {
    std::vector<Message> nodes = graph.children(GraphField::node);
    graph.remove(GraphField::node);
    for (Message& message : nodes) {
      const NodeProto node = readNode(message, file.opsets());
      const std::optional<Adapter> layer = layerOf(file, node);
      const std::vector<Message> after =
          layer ? edit(message, node, *layer) : std::vector<Message>();
      graph.add(GraphField::node, std::move(message));
      for (const Message& added : after) graph.add(GraphField::node, added);
    }
    return true;
  });
}

/// The nodes beside one layer.
class Branch {
 public:
  explicit Branch(const NodeProto& layer) : layer_(layer) {}

  /// Returns the name of its output.
  std::string add(const std::string& op, Names inputs,
                  std::vector<AttributeProto> attributes = {}) {
    const std::string suffix = fmt::format("/lora/{}_{}", op, nodes_.size());
    nodes_.push_back(nodeMessage({.name = layer_.label() + suffix,
                                  .op = op,
                                  .inputs = std::move(inputs),
                                  .outputs = {layer_.outputs[0] + suffix},
                                  .attributes = std::move(attributes)}));
    return layer_.outputs[0] + suffix;
  }

  std::string times(const std::string& x, double factor, DType dtype) {
    Tensor scalar(dtype, {});
    storeElement(dtype, scalar.mutable_data(), 0, factor);
    return add("Mul", {x, add("Constant", {}, {attributeOf("value", scalar)})});
  }

  std::string dropped(const std::string& x, float ratio, int64_t opset) {
    if (ratio == 0) return x;
    if (opset < 12) return add("Dropout", {x}, {{"ratio", AttributeType::real, {ratio}}});
    const Tensor scalar = Tensor::copy_of({&ratio, {}});
    return add("Dropout", {x, add("Constant", {}, {attributeOf("value", scalar)})});
  }

  /// Makes the layer's output the sum of what the layer gives and `change`.
  std::vector<Message> join(Message& layer, const std::string& change) {
    const std::string base = layer_.outputs[0] + "/lora/base";
    layer.set(NodeField::output, std::string_view(base));
    add("Add", {base, change});
    nodes_.back().set(NodeField::output, std::string_view(layer_.outputs[0]));
    return std::move(nodes_);
  }

 private:
  const NodeProto& layer_;
  std::vector<Message> nodes_;
};

/// `flipped` is for a layer that reads the weight the other way round, and so adds (x B) A.
std::vector<Message> branchOf(Message& message, const NodeProto& node, const Adapter& adapter,
                              bool flipped, double scale, float dropout, int64_t opset) {
  Branch branch(node);
  std::string x = branch.dropped(node.inputs[0], dropout, opset);
  if (node.is("Conv")) {
    x = branch.add("Conv", {x, adapter.nameOfA()}, node.attributes);
    x = branch.times(x, scale, adapter.dtype);
    return branch.join(message, branch.add("Conv", {x, adapter.nameOfB()}));
  }
  if (node.integer("transA", 0) != 0) x = branch.add("Transpose", {x});
  const AttributeProto* alpha = node.attribute("alpha");
  if (alpha && !alpha->reals.empty()) scale *= alpha->reals[0];
  const std::string down =
      flipped ? adapter.nameOfB() : branch.add("Transpose", {adapter.nameOfA()});
  const std::string up = flipped ? adapter.nameOfA() : branch.add("Transpose", {adapter.nameOfB()});
  x = branch.times(branch.add("MatMul", {x, down}), scale, adapter.dtype);
  return branch.join(message, branch.add("MatMul", {x, up}));
}

std::vector<double> numbersOf(const Tensor& tensor) {
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = elementOf<double>(tensor, i);
  return numbers;
}

}  // namespace

Ints Adapter::shapeOfA(int64_t rank) const {
  Ints shape = taps;
  shape.insert(shape.begin(), {rank, inputs});
  return shape;
}

Ints Adapter::shapeOfB(int64_t rank) const {
  Ints shape = {outputs, rank};
  shape.resize(2 + taps.size(), 1);
  return shape;
}

std::vector<Adapter> possibleAdapters(const File& file) {
  std::map<std::string, int64_t> readers;
  const auto read = [&](const std::string& name) {
    if (const std::optional<Source> source = sourceOf(file, name))
      ++readers[source->tensor->name()];
  };
  forEachNode(file.graph(), [&](const NodeProto& node) {
    const bool isFollowed =
        passesOn(node) && !node.outputs.empty() && file.producer(node.outputs[0]);
    if (!isFollowed) std::ranges::for_each(node.inputs, read);
  });
  for (const ValueInfo& output : file.graph().outputs) read(output.name);

  std::vector<Adapter> adapters;
  editLayers(file, [&](Message&, const NodeProto&, const Adapter& layer) {
    auto adapter = std::ranges::find(adapters, layer.weight, &Adapter::weight);
    if (adapter == adapters.end()) adapter = adapters.insert(adapter, layer);
    if (serves(*adapter, layer)) --readers[layer.weight];
    return std::vector<Message>();
  });
  for (Adapter& adapter : adapters) adapter.isMergeable &= readers[adapter.weight] == 0;
  return adapters;
}

std::shared_ptr<const File> withAdapters(const File& file, const std::vector<Adapter>& adapters,
                                         const Tensors& factors, double scale, double dropout) {
  const int64_t opset = file.opsets().contains("") ? file.opsets().at("") : kNewestOpset;
  Message model =
      editLayers(file, [&](Message& message, const NodeProto& node, const Adapter& layer) {
        const auto adapter = std::ranges::find(adapters, layer.weight, &Adapter::weight);
        if (adapter == adapters.end() || !serves(*adapter, layer)) return std::vector<Message>();
        return branchOf(message, node, *adapter, adapter->isTransposed != layer.isTransposed, scale,
                        static_cast<float>(dropout), opset);
      });
  Message graph = model.child(ModelField::graph);
  const Names taken = file.tensorNames();
  for (const Adapter& adapter : adapters) {
    for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()}) {
      require(!file.findInitializer(name),
              "the model already has the adapter '{}'; to train it further, name it in train= and "
              "leave it out of lora=",
              name);
      require(std::ranges::find(taken, name) == taken.end(),
              "the model has a tensor named '{}', which is the name that its adapter needs", name);
      graph.add(GraphField::initializer, tensorMessage(name, factors.at(name)));
    }
  }
  return std::make_shared<const File>(withGraph(std::move(model), std::move(graph), file.opsets()));
}

Tensor mergedWeight(const Adapter& adapter, const Tensor& weight, const Tensors& factors,
                    double scale) {
  const std::vector<double> a = numbersOf(factors.at(adapter.nameOfA()));
  const std::vector<double> b = numbersOf(factors.at(adapter.nameOfB()));
  const int64_t rank = std::ssize(b) / adapter.outputs;
  const int64_t width = std::ssize(a) / rank;
  const auto [rows, columns] =
      adapter.isTransposed ? std::pair(width, adapter.outputs) : std::pair(adapter.outputs, width);
  Tensor merged(weight.dtype(), weight.shape());
  for (int64_t row = 0, at = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++at) {
      const auto [out, in] = adapter.isTransposed ? std::pair(column, row) : std::pair(row, column);
      double change = 0;
      for (int64_t r = 0; r < rank; ++r) change += b[out * rank + r] * a[r * width + in];
      storeElement(merged.dtype(), merged.mutable_data(), at,
                   elementOf<double>(weight, at) + scale * change);
    }
  }
  return merged;
}

}  // namespace regrad::onnx
