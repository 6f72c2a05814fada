#include "onnx/edit/fresh_weights.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <set>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

/// The standard library's distributions differ from one implementation to the next.
class Draws {
 public:
  /// The name is part of the seed, so a weight's values do not depend on which others are drawn.
  Draws(uint64_t seed, const std::string& name) : random_(seeded(seed, name)) {}

  static Tensor constant(DType dtype, const Ints& shape, double value) {
    return filled(dtype, shape, [&] { return value; });
  }
  Tensor uniform(DType dtype, const Ints& shape, int64_t inputCount) {
    const double bound = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(inputCount, 1)));
    return filled(dtype, shape, [&] { return (2 * unit() - 1) * bound; });
  }
  Tensor normal(DType dtype, const Ints& shape) {
    return filled(dtype, shape, [&] {
      const double radius = std::sqrt(-2 * std::log(1 - unit()));
      return radius * std::cos(2 * std::numbers::pi * unit());
    });
  }

 private:
  static std::mt19937_64 seeded(uint64_t seed, const std::string& name) {
    const std::string text = fmt::format("{} {}", seed, name);
    std::seed_seq key(text.begin(), text.end());
    return std::mt19937_64(key);
  }

  double unit() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  static Tensor filled(DType dtype, const Ints& shape, FunctionRef<double()> next) {
    Tensor tensor(dtype, shape);
    for (int64_t i = 0; i < tensor.size(); ++i)
      storeElement(dtype, tensor.mutable_data(), i, next());
    return tensor;
  }

  std::mt19937_64 random_;
};

/// A weight as a node sees it: an initializer, perhaps copied, cast, transposed or reshaped.
struct Operand {
  DType dtype = DType::float32;
  Ints shape{};
};

std::optional<Operand> operandOf(const File& file, const NodeProto& node, size_t i) {
  if (i >= node.inputs.size()) return std::nullopt;
  if (const TensorProto* tensor = file.findInitializer(node.inputs[i])) {
    if (!isFloat(tensor->dtype().value_or(DType::string)) || tensor->shape().empty()) return {};
    return Operand{*tensor->dtype(), tensor->shape()};
  }
  const NodeProto* maker = file.producer(node.inputs[i]);
  if (maker == nullptr || !isOneOf(*maker, {"Identity", "Cast", "Transpose", "Reshape", "Flatten"}))
    return std::nullopt;
  std::optional<Operand> operand = operandOf(file, *maker, 0);
  if (!operand) return operand;
  if (isOneOf(*maker, {"Reshape", "Flatten"})) {
    const std::optional<Ints> shape = reshapedBy(file, *maker, operand->shape);
    if (!shape || shape->empty()) return std::nullopt;
    operand->shape = *shape;
  }
  if (maker->is("Cast"))
    operand->dtype = dtypeFromCode(maker->integer("to", 0)).value_or(operand->dtype);
  const AttributeProto* order = maker->attribute("perm");
  if (maker->is("Transpose") && (order == nullptr || !std::ranges::is_sorted(order->integers))) {
    if (operand->shape.size() != 2) return std::nullopt;
    std::ranges::reverse(operand->shape);
  }
  return operand;
}

/// The axis of a layer's weight that has an entry for each result.
size_t resultAxis(const NodeProto& layer, const Ints& weight) {
  const bool isLast = layer.is("MatMul") || (layer.is("Gemm") && layer.integer("transB", 0) == 0);
  return isLast ? weight.size() - 1 : 0;
}

/// How many inputs each result of a layer sums, if `node` is one.
std::optional<int64_t> fanIn(const File& file, const NodeProto* node) {
  if (node == nullptr) return std::nullopt;
  if (isOneOf(*node, {"RNN", "GRU", "LSTM"})) return node->integer("hidden_size", 1);
  if (!isOneOf(*node, {"Conv", "ConvTranspose", "Gemm", "MatMul"})) return std::nullopt;
  if (const std::optional<Operand> weight = operandOf(file, *node, 1)) {
    const Ints& shape = weight->shape;
    if (shape.size() == 1) return shape[0];
    return product(shape) / std::max<int64_t>(shape[resultAxis(*node, shape)], 1);
  }
  const std::optional<Operand> left = operandOf(file, *node, 0);
  return left ? std::optional(left->shape.back()) : std::nullopt;
}

/// The first node that does more than rearrange the tensor.
Use firstRealUse(const Uses& uses, const std::string& tensor) {
  for (const Use& use : uses.of(tensor)) {
    if (use.node->outputs.empty() || isOneOf(*use.node, {"Shape", "Size"})) continue;
    if (!onlyRearranges(*use.node)) return use;
    if (use.input == 0) return firstRealUse(uses, use.node->outputs[0]);
  }
  return {};
}

Tensor freshValue(const File& file, const TensorProto& weight, const Use& use, uint64_t seed) {
  Draws draws(seed, weight.name());
  const DType dtype = *weight.dtype();
  const Ints& shape = weight.shape();
  if (const NodeProto* node = use.node) {
    if (node->is("Gather")) return draws.normal(dtype, shape);
    if (node->is("PRelu")) return Draws::constant(dtype, shape, 0.25);
    if (node->op.ends_with("Normalization") || node->op == "GroupNorm") {
      const size_t scale = node->op.starts_with("Skip") ? 2 : 1;
      return Draws::constant(dtype, shape, use.input == scale ? 1 : 0);
    }
    const bool isBias = node->is("Add") && node->inputs.size() == 2;
    const NodeProto* layer = isBias ? file.producer(node->inputs[1 - use.input]) : node;
    if (const std::optional<int64_t> fan = fanIn(file, layer))
      return draws.uniform(dtype, shape, *fan);
    if (isBias) return Draws::constant(dtype, shape, 0);
    if (isOneOf(*node, {"Mul", "Div"})) return Draws::constant(dtype, shape, 1);
  }
  return draws.uniform(dtype, shape, shape.empty() ? 1 : product(std::span(shape).subspan(1)));
}

/// A classifier's last layer, and the nodes after it that depend on the number of classes.
struct Head {
  const NodeProto* layer = nullptr;
  Operand weight{};
  std::vector<Use> biases{};
  std::vector<const NodeProto*> reshapes{}, resizes{};
};

constexpr size_t kSizes = 3;  ///< among the inputs of a Resize

Head findHead(const File& file, const std::string& output) {
  Head head;
  const NodeProto* node = file.producer(output);
  while (node != nullptr && !node->inputs.empty()) {
    const std::optional<Operand> weight = operandOf(file, *node, 1);
    if (weight && weight->shape.size() >= 2 && isOneOf(*node, {"Gemm", "MatMul", "Conv"}) &&
        node->integer("group", 1) == 1) {
      if (node->inputs.size() > 2 && !node->inputs[2].empty()) head.biases.push_back({node, 2});
      head.layer = node;
      head.weight = *weight;
      return head;
    }
    size_t onward = 0;
    if (node->is("Add") && node->inputs.size() == 2 && (weight || operandOf(file, *node, 0))) {
      onward = weight ? 0 : 1;
      head.biases.push_back({node, 1 - onward});
    } else if (node->is("Reshape") && node->inputs.size() == 2) {
      head.reshapes.push_back(node);
    } else if (node->is("Resize") && node->inputs.size() > kSizes && !node->attribute("axes")) {
      head.resizes.push_back(node);
    } else if (!onlyRearranges(*node) &&
               !isOneOf(*node, {"Softmax", "LogSoftmax", "Sigmoid", "Relu", "Dropout", "ReduceMean",
                                "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "Resize"})) {
      break;
    }
    node = file.producer(node->inputs[onward]);
  }
  fail(
      "the output '{}' has no head to replace: it comes from {}, and not from a Gemm, MatMul or "
      "Conv by a weight. Name another output, or add a head with a Builder",
      output, node != nullptr ? node->describe() : "no node");
}

/// The last entry of `sizes` that counts the classes, or the first after the batch's for a Conv.
template <class Size>
void replaceCount(std::vector<Size>& sizes, const Head& head, int64_t classes) {
  const Size old(head.weight.shape[resultAxis(*head.layer, head.weight.shape)]);
  if (head.layer->is("Conv") && sizes.size() > 1 && sizes[1] == old) {
    sizes[1] = classes;
  } else if (const auto last = std::find(sizes.rbegin(), sizes.rend(), old); last != sizes.rend()) {
    *last = classes;
  }
}

class HeadReplacer {
 public:
  HeadReplacer(const File& file, Head head, int64_t classes)
      : file_(file), uses_(file), editor_(file), head_(std::move(head)), classes_(classes) {}

  Message replace(uint64_t seed) {
    Draws draws(seed, head_.layer->label());
    const int64_t inputCount = *fanIn(file_, head_.layer);
    Ints shape = head_.weight.shape;
    shape[resultAxis(*head_.layer, shape)] = classes_;
    supply({head_.layer, 1}, "head.weight", draws.uniform(head_.weight.dtype, shape, inputCount));
    for (const Use& use : head_.biases) {
      std::optional<Operand> bias = operandOf(file_, *use.node, use.input);
      require(bias.has_value(), "the bias of {} is not a weight", use.node->describe());
      replaceCount(bias->shape, head_, classes_);
      supply(use, "head.bias", draws.uniform(bias->dtype, bias->shape, inputCount));
    }
    editor_.annotate(supplied_, kDeclaredWeight);
    for (const NodeProto* reshape : head_.reshapes) adjustSizes({reshape, 1});
    for (const NodeProto* resize : head_.resizes) adjustChannels({resize, kSizes}, 1);
    declareResults();
    return editor_.model();
  }

 private:
  /// The new value takes the old one's name, unless something else reads that.
  void supply(const Use& use, const std::string& otherName, const Tensor& value) {
    std::string name = use.node->inputs[use.input];
    if (uses_.count(name) > 1) {
      name = editor_.freshName(otherName);
    } else if (const NodeProto* maker = file_.producer(name)) {
      for (const std::string& input : maker->inputs) discard(input);
    }
    supplied_.insert(name);
    editor_.setInput(*use.node, use.input, name);
    editor_.setTensors({{name, value}});
  }

  /// Removes what only a replaced operand was made from.
  void discard(const std::string& name) {
    if (uses_.count(name) > 1) return;
    editor_.remove(name);
    const NodeProto* maker = file_.producer(name);
    if (maker == nullptr) return;
    for (const std::string& input : maker->inputs) discard(input);
  }

  /// Of a Reshape. Those that the graph computes are taken to follow the layer.
  void adjustSizes(const Use& use) {
    const std::string& name = use.node->inputs[use.input];
    if (const TensorProto* stored = storedValue(file_, name)) {
      const Tensor old = stored->decode();
      Ints sizes(old.values<int64_t>().begin(), old.values<int64_t>().end());
      replaceCount(sizes, head_, classes_);
      if (use.node->is("Concat") && std::ranges::equal(sizes, old.values<int64_t>())) return;
      supply(use, "head.shape", Tensor::copy_of({sizes.data(), old.shape()}));
    } else if (const NodeProto* maker = file_.producer(name);
               maker && maker->is("Concat") && !maker->inputs.empty() && uses_.count(name) == 1) {
      adjustSizes({maker, maker->inputs.size() - 1});
    }
  }

  /// Entry `place` of the sizes of a Resize, unless the graph computes that.
  void adjustChannels(const Use& use, int64_t place) {
    const std::string& name = use.node->inputs[use.input];
    if (const TensorProto* stored = storedValue(file_, name)) {
      Tensor sizes = Tensor::copy_of(stored->decode());
      const int64_t old = head_.weight.shape[resultAxis(*head_.layer, head_.weight.shape)];
      if (place < 0 || place >= sizes.size() || sizes.values<int64_t>()[place] != old) return;
      sizes.mutable_values<int64_t>()[place] = classes_;
      return supply(use, "head.sizes", sizes);
    }
    const NodeProto* maker = file_.producer(name);
    if (maker == nullptr || !maker->is("Concat") || uses_.count(name) > 1) return;
    // A part that is computed is one size, unless it is the only one and the others leave it more.
    Ints lengths;
    for (const std::string& part : maker->inputs) {
      const TensorProto* stored = storedValue(file_, part);
      lengths.push_back(stored != nullptr ? product(stored->shape()) : 0);
    }
    const int64_t spare =
        std::ssize(head_.weight.shape) - std::reduce(lengths.begin(), lengths.end());
    const bool isOneComputed = std::ranges::count(lengths, 0) == 1;
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (lengths[i] > 0) adjustChannels({maker, i}, place);
      place -= lengths[i] > 0 ? lengths[i] : isOneComputed ? spare : 1;
    }
  }

  /// Whether the node looks a class up in a list of them.
  bool namesClasses(const NodeProto& node) const {
    if (isOneOf(node, {"ZipMap", "LabelEncoder", "CategoryMapper"})) return true;
    return isOneOf(node, {"Gather", "ArrayFeatureExtractor"}) &&
           storedValue(file_, node.inputs[0]) != nullptr;
  }

  void declareResults() {
    std::set<std::string> changed(head_.layer->outputs.begin(), head_.layer->outputs.end());
    const auto isChanged = [&](const std::string& name) { return changed.contains(name); };
    for (const NodeProto& node : file_.graph().nodes) {
      if (std::ranges::none_of(node.inputs, isChanged)) continue;
      const int64_t old = head_.weight.shape[resultAxis(*head_.layer, head_.weight.shape)];
      require(classes_ == old || !namesClasses(node),
              "cannot give the model a head of {} classes: {} has the labels of the old {}. Export "
              "it without them, or add a head with a Builder",
              classes_, node.describe(), old);
      changed.insert(node.outputs.begin(), node.outputs.end());
    }
    filterChildren(editor_.graph(), kValueInfoField, [&](const Message& info) {
      return !isChanged(info.text(ValueInfoField::name));
    });
    auto next = file_.graph().outputs.begin();
    editor_.graph().editChildren(GraphField::output, [&](Message&&) -> std::optional<Message> {
      TensorInfo output = *next++;
      if (!isChanged(output.name) || !isFloat(output.dtype) ||
          output.kind != Tensor::Kind::tensor) {
        return std::nullopt;
      }
      replaceCount(output.shape, head_, classes_);
      return infoMessage(output);
    });
  }

  const File& file_;
  Uses uses_;
  GraphEditor editor_;
  Head head_;
  int64_t classes_;
  std::set<std::string> supplied_;
};

}  // namespace

std::shared_ptr<const File> reinitialized(const File& file, const Names& weights, uint64_t seed) {
  constexpr size_t kMean = 3, kVariance = 4;
  const Uses uses(file);
  Tensors values;
  for (const std::string& name : weights) {
    const TensorProto& weight = *file.findInitializer(name);
    require(isFloat(weight.dtype().value_or(DType::string)), "'{}' is not a floating weight", name);
    const Use use = firstRealUse(uses, name);
    values[name] = freshValue(file, weight, use, seed);
    if (use.node == nullptr || !use.node->is("BatchNormalization") || use.input != 1) continue;
    for (size_t i = kMean; i < std::min(use.node->inputs.size(), kVariance + 1); ++i) {
      const TensorProto* statistic = file.findInitializer(use.node->inputs[i]);
      if (statistic == nullptr || !statistic->dtype() || uses.count(statistic->name()) > 1)
        continue;
      values[statistic->name()] =
          Draws::constant(*statistic->dtype(), statistic->shape(), i == kMean ? 0 : 1);
    }
  }
  GraphEditor editor(file);
  editor.setTensors(values);
  return std::make_shared<const File>(editor.model());
}

std::shared_ptr<const File> withHead(const File& file, const std::string& output, int64_t classes,
                                     uint64_t seed) {
  require(classes >= 1, "classes must be at least 1, not {}", classes);
  return std::make_shared<const File>(
      HeadReplacer(file, findHead(file, output), classes).replace(seed));
}

}  // namespace regrad::onnx
