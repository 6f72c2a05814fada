#include "onnx/edit/adapters.hpp"

#include <algorithm>
#include <map>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/products.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/parts.hpp"

namespace regrad::onnx {
namespace {

bool serves(const Adapter& adapter, const Adapter& layer) {
  const auto rows = [](const Adapter& one) { return one.isTransposed ? one.inputs : one.outputs; };
  return adapter.weight == layer.weight && adapter.dtype == layer.dtype &&
         rows(adapter) == rows(layer) && adapter.taps == layer.taps;
}

/// The model in which `edit` has been shown each layer, and may have given nodes to replace it.
Message editLayers(
    const File& file,
    FunctionRef<std::vector<Message>(Message&, const NodeProto&, const Product&)> edit) {
  return editAll(file.message(), Kind::graph, [&](Message& graph) {
    std::vector<Message> nodes = graph.children(GraphField::node);
    graph.remove(GraphField::node);
    for (Message& message : nodes) {
      const NodeProto node = readNode(message, file.opsets());
      const std::optional<Product> layer = productEndedBy(file, node);
      const std::vector<Message> instead =
          layer ? edit(message, node, *layer) : std::vector<Message>();
      if (instead.empty()) graph.add(GraphField::node, std::move(message));
      for (const Message& added : instead) graph.add(GraphField::node, added);
    }
    return true;
  });
}

double factorOf(const NodeProto& node, std::string_view name) {
  const AttributeProto* attribute = node.attribute(name);
  return attribute != nullptr && !attribute->reals.empty() ? attribute->reals[0] : 1;
}

/// The nodes beside one layer.
class Branch {
 public:
  explicit Branch(const NodeProto& layer) : layer_(layer) {}

  /// Returns the name of its output.
  std::string add(const std::string& op, Names inputs,
                  std::vector<AttributeProto> attributes = {}) {
    const std::string suffix = fmt::format("/lora/{}_{}", op, added_++);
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

  /// The scale and the zero point may have a value for each column.
  std::string numbers(const QuantisedOperand& operand) {
    std::string x = floating(operand.codes);
    if (!operand.zero.empty()) x = add("Sub", {x, floating(operand.zero)});
    return add("Mul", {x, operand.scale});
  }

  /// Gives the nodes that replace the layer, with `change` added to its product.
  std::vector<Message> join(Message& layer, std::string change, DType dtype) {
    const Names& in = layer_.inputs;
    const auto has = [&](size_t i) { return i < in.size() && !in[i].empty(); };
    if (layer_.op == "FusedGemm") {  // its activation comes after its third operand is added
      if (has(2)) change = add("Add", {change, times(in[2], factorOf(layer_, "beta"), dtype)});
      setAttribute(layer, {"beta", AttributeType::real, {1.0F}});
      return endWith(withInputs(layer, {in[0], in[1], change}));
    }
    if (layer_.op == "GemmFastGelu") {
      Names inputs = {add("Add", {add("MatMul", {in[0], in[1]}), change})};
      if (has(2)) inputs.push_back(in[2]);
      return endWith(withInputs(layer, inputs).set(NodeField::op, std::string_view("FastGelu")));
    }
    // A sum is rounded to codes once, so that a change of less than a step still counts.
    if (layer_.op == "QLinearMatMul" && has(7)) {
      const std::string sums = floating(add("MatMulInteger", {in[0], in[3], in[2], in[5]}));
      const std::string base = add("Mul", {sums, add("Mul", {in[1], in[4]})});
      return endWith("QuantizeLinear", {add("Add", {base, change}), in[6], in[7]});
    }
    const bool givesCodes = layer_.op == "QGemm" && has(7) && has(8);
    if (givesCodes) withInputs(layer, {in.begin(), in.begin() + 7});
    const std::string base = layer_.outputs[0] + "/lora/base";
    nodes_.insert(nodes_.begin(), layer.set(NodeField::output, std::string_view(base)));
    if (!givesCodes) return endWith("Add", {base, change});
    return endWith("QuantizeLinear", {add("Add", {base, change}), in[7], in[8]});
  }

  /// For attention, which goes on from its product: x W + u V is [x u] times W stacked on V.
  std::vector<Message> widen(Message& layer, const std::string& x, const std::string& u,
                             const std::string& v) {
    Names inputs = layer_.inputs;
    if (const auto operands = quantisedOperands(layer_)) {
      inputs.resize(9);
      inputs = {x, numbers(operands->second), inputs[2], inputs[5], inputs[8]};
      layer.set(NodeField::op, std::string_view("Attention"));
    }
    inputs[0] = add("Concat", {x, u}, {attributeOf("axis", int64_t{2})});
    inputs[1] = add("Concat", {inputs[1], v}, {attributeOf("axis", int64_t{0})});
    return endWith(withInputs(layer, inputs));
  }

 private:
  std::string floating(const std::string& x) {
    return add("Cast", {x}, {attributeOf("to", int64_t{1})});
  }

  static Message& withInputs(Message& node, Names inputs) {
    while (inputs.back().empty()) inputs.pop_back();
    node.remove(NodeField::input);
    for (const std::string& input : inputs) node.add(NodeField::input, input);
    return node;
  }

  std::vector<Message> endWith(const Message& last) {
    nodes_.push_back(last);
    return std::move(nodes_);
  }

  std::vector<Message> endWith(const std::string& op, Names inputs) {
    return endWith(nodeMessage({.name = fmt::format("{}/lora/{}_{}", layer_.label(), op, added_),
                                .op = op,
                                .inputs = std::move(inputs),
                                .outputs = layer_.outputs}));
  }

  const NodeProto& layer_;
  std::vector<Message> nodes_;
  int64_t added_ = 0;
};

std::vector<Message> branchOf(Message& message, const NodeProto& node, const Product& layer,
                              const Adapter& adapter, double scale, float dropout, int64_t opset) {
  Branch branch(node);
  const std::string input =
      layer.input.scale.empty() ? layer.input.codes : branch.numbers(layer.input);
  std::string x = branch.dropped(input, dropout, opset);
  if (node.is("Conv")) {
    x = branch.add("Conv", {x, adapter.nameOfA()}, node.attributes);
    x = branch.times(x, scale, adapter.dtype);
    return branch.join(message, branch.add("Conv", {x, adapter.nameOfB()}), adapter.dtype);
  }
  if (node.integer("transA", 0) != 0) x = branch.add("Transpose", {x});
  // A layer that reads the weight the other way round adds (x B) A.
  const bool isFlipped = adapter.isTransposed != layer.adapter.isTransposed;
  const auto factor = [&](const std::string& name) {
    return isFlipped == layer.isWeightFirst ? branch.add("Transpose", {name}) : name;
  };
  const auto multiply = [&](const std::string& data, const std::string& by) {
    return branch.add("MatMul", layer.isWeightFirst ? Names{by, data} : Names{data, by});
  };
  const std::string down = factor(isFlipped ? adapter.nameOfB() : adapter.nameOfA());
  const std::string up = factor(isFlipped ? adapter.nameOfA() : adapter.nameOfB());
  x = branch.times(multiply(x, down), scale * factorOf(node, "alpha"), adapter.dtype);
  if (node.op.ends_with("Attention")) return branch.widen(message, input, x, up);
  return branch.join(message, multiply(x, up), adapter.dtype);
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
    if (const TensorProto* weight = weightUnder(file, name)) ++readers[weight->name()];
  };
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!passesWeightOn(file, node)) std::ranges::for_each(node.inputs, read);
  });
  for (const ValueInfo& output : file.graph().outputs) read(output.name);

  std::vector<Adapter> adapters;
  Names doubtful;  // a matrix on the left is as often a table, such as a graph's adjacency
  editLayers(file, [&](Message&, const NodeProto&, const Product& found) {
    const Adapter& layer = found.adapter;
    if (found.isWeightFirst && layer.isMergeable) doubtful.push_back(layer.weight);
    auto adapter = std::ranges::find(adapters, layer.weight, &Adapter::weight);
    if (adapter == adapters.end()) adapter = adapters.insert(adapter, layer);
    if (serves(*adapter, layer)) --readers[layer.weight];
    adapter->isMergeable &= layer.isMergeable;
    return std::vector<Message>();
  });
  for (Adapter& adapter : adapters) adapter.isMergeable &= readers[adapter.weight] == 0;
  const FrozenParts frozen(file.message());
  std::erase_if(adapters, [&](const Adapter& adapter) { return frozen.hold(adapter.weight); });
  if (doubtful.empty()) return adapters;
  const Names weights = defaultWeights(file, doubtful);
  std::erase_if(adapters, [&](const Adapter& adapter) {
    return !adapter.isPlain && std::ranges::count(doubtful, adapter.weight) > 0 &&
           std::ranges::count(weights, adapter.weight) == 0;
  });
  return adapters;
}

std::shared_ptr<const File> withAdapters(const File& file, const std::vector<Adapter>& adapters,
                                         const Tensors& factors, double scale, double dropout) {
  const int64_t opset = file.opsets().contains("") ? file.opsets().at("") : kNewestOpset;
  Message model =
      editLayers(file, [&](Message& message, const NodeProto& node, const Product& layer) {
        const auto adapter = std::ranges::find(adapters, layer.adapter.weight, &Adapter::weight);
        if (adapter == adapters.end() || !serves(*adapter, layer.adapter))
          return std::vector<Message>();
        return branchOf(message, node, layer, *adapter, scale, static_cast<float>(dropout), opset);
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
