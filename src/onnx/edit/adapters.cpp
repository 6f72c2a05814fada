#include "onnx/edit/adapters.hpp"

#include <algorithm>
#include <map>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

/// An initializer as a node sees it, through any copies, casts, reshapes and quantisations, and
/// then any transposes of a matrix.
struct WeightView {
  const TensorProto* tensor;
  DType dtype;
  Ints shape;  ///< before the transposes
  bool isTransposed = false;
  bool isQuantised = false;
  bool isPlain = true;
};

bool passesOn(const NodeProto& node) {
  return !node.inputs.empty() && isOneOf(node, {"Identity", "Cast", "Transpose", "Reshape",
                                                "Flatten", "QuantizeLinear", "DequantizeLinear"});
}

std::optional<WeightView> viewOf(const File& file, std::string_view name) {
  std::vector<const NodeProto*> steps;
  for (const NodeProto* node = file.producer(name); node && passesOn(*node);
       node = file.producer(name)) {
    steps.push_back(node);
    name = node->inputs[0];
  }
  const TensorProto* tensor = file.findInitializer(name);
  if (!tensor || !tensor->dtype()) return {};
  WeightView view{tensor, *tensor->dtype(), tensor->shape()};
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const NodeProto& node = **step;
    if (node.op == "Cast") view.dtype = dtypeFromCode(node.integer("to", 0)).value_or(view.dtype);
    if (node.op == "Transpose") {
      if (view.shape.size() != 2) return {};
      const AttributeProto* perm = node.attribute("perm");
      view.isTransposed ^= !perm || perm->integers != Ints{0, 1};
    } else if (isOneOf(node, {"Reshape", "Flatten"})) {
      const std::optional<Ints> shape = reshapedBy(file, node, view.shape);
      if (!shape || view.isTransposed) return {};
      view.shape = *shape;
      view.isPlain = false;
    } else if (node.op.ends_with("uantizeLinear")) {
      const TensorProto* scale =
          node.inputs.size() > 1 ? storedValue(file, node.inputs[1]) : nullptr;
      if (scale == nullptr || !scale->dtype()) return {};
      view.dtype = dtypeFromCode(node.integer("output_dtype", 0)).value_or(*scale->dtype());
      view.isQuantised = true;
      view.isPlain = false;
    }
  }
  return view;
}

/// The node that multiplies, where `node` gives a product its floating result. That of a
/// MatMulInteger is cast and then scaled.
const NodeProto* productUnder(const File& file, const NodeProto& node) {
  if (!node.is("Mul") || node.inputs.size() != 2) return &node;
  const NodeProto* scales = file.producer(node.inputs[1]);
  if (scales == nullptr || !scales->is("Mul")) return &node;
  const NodeProto* cast = file.producer(node.inputs[0]);
  if (cast == nullptr || !cast->is("Cast") || cast->inputs.empty()) return &node;
  const NodeProto* product = file.producer(cast->inputs[0]);
  return product != nullptr && product->is("MatMulInteger") ? product : &node;
}

/// What a layer multiplies, before any quantisation; empty if the graph lacks that.
std::string floatingInput(const File& file, const NodeProto& product) {
  if (!product.op.starts_with("MatMulInteger")) return product.inputs[0];
  const NodeProto* maker = file.producer(product.inputs[0]);
  return maker != nullptr && maker->is("DynamicQuantizeLinear") && !maker->inputs.empty()
             ? maker->inputs[0]
             : "";
}

bool isFusedAttention(const NodeProto& node) {
  return node.qualifiedOp() == "com.microsoft.Attention";
}

/// The adapter that this node alone would want, if it is a layer.
std::optional<Adapter> layerOf(const File& file, const NodeProto& last) {
  const NodeProto& node = *productUnder(file, last);
  if (last.is("MatMulInteger") || node.inputs.size() < 2 || node.outputs.empty()) return {};
  const std::optional<WeightView> view = viewOf(file, node.inputs[1]);
  if (!view || floatingInput(file, node).empty()) return {};
  const Ints& shape = view->shape;
  Adapter layer{
      .weight = view->tensor->name(),
      .dtype = view->dtype,
      .isMergeable = isFloat(*view->tensor->dtype()) && !view->isQuantised,
      .isPlain = view->isPlain && isOneOf(node, {"MatMul", "Gemm", "MatMulNBits", "Conv"})};
  const bool isDynamic =
      isOneOf(node, {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"});
  if (isDynamic) layer.dtype = DType::float32;
  const bool isMatrixProduct =
      node.is("MatMul") || node.is("Gemm") || isFusedAttention(node) ||
      (node.op == "FusedMatMul" && node.integer("transA", 0) + node.integer("transBatchA", 0) == 0);
  if (isOneOf(node, {"MatMulNBits", "MatMulBnb4"}) && node.inputs.size() > 2) {
    const std::optional<WeightView> scales = viewOf(file, node.inputs[2]);
    if (scales) layer.dtype = scales->dtype;
    if (node.integer("transB", 1) == 0) return {};
    layer.inputs = node.integer("K", 0);
    layer.outputs = node.integer("N", 0);
  } else if ((isMatrixProduct || isDynamic) && shape.size() == 2) {
    layer.isTransposed = view->isTransposed == (node.integer("transB", 0) != 0);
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
  const auto rows = [](const Adapter& one) { return one.isTransposed ? one.inputs : one.outputs; };
  return adapter.weight == layer.weight && adapter.dtype == layer.dtype &&
         rows(adapter) == rows(layer) && adapter.taps == layer.taps;
}

/// The model in which `edit` has been shown each layer, and may have given nodes to replace it.
Message editLayers(
    const File& file,
    FunctionRef<std::vector<Message>(Message&, const NodeProto&, const Adapter&)> edit) {
  return editAll(file.message(), Kind::graph, [&](Message& graph) {
    std::vector<Message> nodes = graph.children(GraphField::node);
    graph.remove(GraphField::node);
    for (Message& message : nodes) {
      const NodeProto node = readNode(message, file.opsets());
      const std::optional<Adapter> layer = layerOf(file, node);
      const std::vector<Message> instead =
          layer ? edit(message, node, *layer) : std::vector<Message>();
      if (instead.empty()) graph.add(GraphField::node, std::move(message));
      for (const Message& added : instead) graph.add(GraphField::node, added);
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
    nodes_.insert(nodes_.begin(), layer);
    nodes_.push_back(
        nodeMessage({.name = fmt::format("{}/lora/Add_{}", layer_.label(), nodes_.size() - 1),
                     .op = "Add",
                     .inputs = {base, change},
                     .outputs = layer_.outputs}));
    return std::move(nodes_);
  }

  /// For a layer that goes on from its product: x W + u V is [x u] times W stacked on V.
  std::vector<Message> widen(Message& layer, const std::string& u, const std::string& v) {
    Names inputs = layer_.inputs;
    inputs[0] = add("Concat", {inputs[0], u}, {attributeOf("axis", int64_t{2})});
    inputs[1] = add("Concat", {inputs[1], v}, {attributeOf("axis", int64_t{0})});
    layer.remove(NodeField::input);
    for (const std::string& input : inputs) layer.add(NodeField::input, input);
    nodes_.push_back(layer);
    return std::move(nodes_);
  }

 private:
  const NodeProto& layer_;
  std::vector<Message> nodes_;
};

/// `flipped` is for a layer that reads the weight the other way round, and so adds (x B) A.
std::vector<Message> branchOf(Message& message, const NodeProto& node, std::string x,
                              const Adapter& adapter, bool flipped, double scale, float dropout,
                              int64_t opset) {
  Branch branch(node);
  x = branch.dropped(x, dropout, opset);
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
  if (isFusedAttention(node)) return branch.widen(message, x, up);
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
    if (const std::optional<WeightView> view = viewOf(file, name)) ++readers[view->tensor->name()];
  };
  forEachNode(file.graph(), [&](const NodeProto& node) {
    const bool isFollowed =
        passesOn(node) && !node.outputs.empty() && viewOf(file, node.outputs[0]);
    if (!isFollowed) std::ranges::for_each(node.inputs, read);
  });
  for (const ValueInfo& output : file.graph().outputs) read(output.name);

  std::vector<Adapter> adapters;
  editLayers(file, [&](Message&, const NodeProto&, const Adapter& layer) {
    auto adapter = std::ranges::find(adapters, layer.weight, &Adapter::weight);
    if (adapter == adapters.end()) adapter = adapters.insert(adapter, layer);
    if (serves(*adapter, layer)) --readers[layer.weight];
    adapter->isMergeable &= layer.isMergeable;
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
        return branchOf(message, node, floatingInput(file, *productUnder(file, node)), *adapter,
                        adapter->isTransposed != layer.isTransposed, scale,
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
