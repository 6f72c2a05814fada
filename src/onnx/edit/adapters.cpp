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
  const auto rows = [](const Adapter& a) { return a.isTransposed ? a.inputs : a.allOutputs(); };
  return adapter.weight == layer.weight && adapter.dtype == layer.dtype &&
         rows(adapter) == rows(layer) && adapter.taps == layer.taps;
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

  /// The A and B of one adapter of scale 1 that does what these do: their As stacked, and their Bs
  /// side by side, each on its own outputs.
  std::pair<std::string, std::string> joined(const std::vector<Adapter>& adapters, int64_t opset) {
    Names as, bs;
    for (const Adapter& adapter : adapters) {
      const Ints pads = {adapter.before, 0, adapter.after, 0};
      const Tensor list = Tensor::copy_of({pads.data(), {std::ssize(pads)}});
      const std::string b = times(adapter.nameOfB(), adapter.scale, adapter.dtype);
      as.push_back(adapter.nameOfA());
      bs.push_back(opset < 11 ? add("Pad", {b}, {attributeOf("pads", pads)})
                              : add("Pad", {b, add("Constant", {}, {attributeOf("value", list)})}));
    }
    return {add("Concat", as, {attributeOf("axis", int64_t{0})}),
            add("Concat", bs, {attributeOf("axis", int64_t{1})})};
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
                              const std::vector<Adapter>& adapters, float dropout, int64_t opset) {
  const Adapter& adapter = adapters[0];
  Branch branch(node);
  const std::string input =
      layer.input.scale.empty() ? layer.input.codes : branch.numbers(layer.input);
  std::string x = branch.dropped(input, dropout, opset);
  if (node.is("Conv")) {
    x = branch.add("Conv", {x, adapter.nameOfA()}, node.attributes);
    x = branch.times(x, adapter.scale, adapter.dtype);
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
  const bool isWhole = adapters.size() == 1 && adapter.outputs == adapter.allOutputs();
  const auto [a, b] =
      isWhole ? std::pair(adapter.nameOfA(), adapter.nameOfB()) : branch.joined(adapters, opset);
  const std::string down = factor(isFlipped ? b : a), up = factor(isFlipped ? a : b);
  const double scale = isWhole ? adapter.scale : 1;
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

Ints Adapter::shapeOfA() const {
  Ints shape = taps;
  shape.insert(shape.begin(), {rank, inputs});
  return shape;
}

Ints Adapter::shapeOfB() const {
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
                                         const Tensors& factors, double dropout) {
  const int64_t opset = file.opsets().contains("") ? file.opsets().at("") : kNewestOpset;
  Message model =
      editLayers(file, [&](Message& message, const NodeProto& node, const Product& layer) {
        const std::vector<Adapter> own = adaptersOf(layer.adapter.weight, adapters);
        if (own.empty() || !serves(own[0], layer.adapter)) return std::vector<Message>();
        return branchOf(message, node, layer, own, static_cast<float>(dropout), opset);
      });
  Message graph = model.child(ModelField::graph);
  const Names taken = file.tensorNames();
  std::set<std::string> added;
  for (const Adapter& adapter : adapters) {
    for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()}) {
      if (!added.insert(name).second) continue;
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

std::vector<Adapter> adaptersOf(const std::string& weight, const std::vector<Adapter>& adapters) {
  std::vector<Adapter> own;
  std::ranges::copy_if(adapters, std::back_inserter(own),
                       [&](const Adapter& adapter) { return adapter.weight == weight; });
  return own;
}

WeightChange::WeightChange(std::vector<Adapter> adapters, const Tensors& factors)
    : adapters_(std::move(adapters)) {
  for (const Adapter& adapter : adapters_) {
    for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()})
      factors_[name] = numbersOf(factors.at(name));
  }
}

std::vector<double> WeightChange::row(int64_t output) const {
  const int64_t width = adapters_[0].inputs * product(adapters_[0].taps);
  std::vector<double> sum(width);
  for (const Adapter& adapter : adapters_) {
    const int64_t own = output - adapter.before;
    if (own < 0 || own >= adapter.outputs) continue;
    const std::vector<double>& a = factors_.at(adapter.nameOfA());
    const std::vector<double>& b = factors_.at(adapter.nameOfB());
    for (int64_t r = 0; r < adapter.rank; ++r) {
      const double times = adapter.scale * b[own * adapter.rank + r];
      for (int64_t i = 0; i < width; ++i) sum[i] += times * a[r * width + i];
    }
  }
  return sum;
}

Tensor WeightChange::addedTo(const Tensor& weight) const {
  const int64_t outputs = adapters_[0].allOutputs();
  Tensor merged(weight.dtype(), weight.shape());
  for (int64_t out = 0; out < outputs; ++out) {
    const std::vector<double> change = row(out);
    const int64_t width = std::ssize(change);
    for (int64_t in = 0; in < width; ++in) {
      const int64_t at = adapters_[0].isTransposed ? in * outputs + out : out * width + in;
      storeElement(merged.dtype(), merged.mutable_data(), at,
                   elementOf<double>(weight, at) + change[in]);
    }
  }
  return merged;
}

}  // namespace regrad::onnx
