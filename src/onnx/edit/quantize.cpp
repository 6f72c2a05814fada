#include "onnx/edit/quantize.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/block_codes.hpp"
#include "onnx/edit/products.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

constexpr std::string_view kMicrosoft = "com.microsoft";

/// ONNX Runtime has the op for these types. A block is stored whole, however few its inputs.
bool isWorthwhile(const BlockScheme& scheme) {
  const int64_t floatBits = scheme.dtype == DType::float32 ? 32 : 16;
  return (scheme.dtype == DType::float32 || scheme.dtype == DType::float16) &&
         scheme.blocks() * ((scheme.block + 1) * scheme.bits + floatBits) <
             scheme.inputs * floatBits;
}

class Quantizer {
 public:
  Quantizer(const File& file, int64_t bits, int64_t block, int64_t accuracyLevel)
      : file_(file), names_(file), bits_(bits), block_(block), accuracyLevel_(accuracyLevel) {
    Names candidates;
    for (const Adapter& layer : possibleAdapters(file)) {
      if (!layer.weight.ends_with(".lora_A") && !layer.weight.ends_with(".lora_B"))
        candidates.push_back(layer.weight);
    }
    const Names weights = defaultWeights(file, candidates);
    weights_.insert(weights.begin(), weights.end());
  }

  /// The nodes that replace a layer, if any do.
  std::vector<Message> replace(Message& message, const NodeProto& node, const Product& product) {
    const Adapter& layer = product.adapter;
    const BlockScheme scheme{layer.outputs, layer.inputs, bits_, block_, layer.dtype};
    if (!(node.is("MatMul") || node.is("Gemm")) || product.isWeightFirst || !layer.isMergeable ||
        !weights_.contains(layer.weight) || !isWorthwhile(scheme)) {
      return {};
    }
    std::vector<Message> nodes;
    const auto add = [&](const std::string& op, Names inputs,
                         std::vector<AttributeProto> attributes = {}) {
      const std::string output = names_.freshName(node.outputs[0] + "/" + op);
      nodes.push_back(nodeMessage({.op = op,
                                   .inputs = std::move(inputs),
                                   .outputs = {output},
                                   .attributes = std::move(attributes)}));
      return output;
    };
    const auto scaled = [&](const std::string& x, std::string_view attribute) {
      if (factorOf(node, attribute) == 1) return x;
      Tensor factor(layer.dtype, {});
      storeElement(layer.dtype, factor.mutable_data(), 0, factorOf(node, attribute));
      return add("Mul", {x, add("Constant", {}, {attributeOf("value", factor)})});
    };
    const std::string& x = node.inputs[0];
    rewrite(message, node.integer("transA", 0) != 0 ? add("Transpose", {x}) : x, layer, scheme);
    const std::string y = names_.freshName(node.outputs[0] + "/MatMulNBits");
    nodes.push_back(message.set(NodeField::output, std::string_view(y)));
    const std::string sum = scaled(y, "alpha");
    if (node.inputs.size() > 2 && !node.inputs[2].empty())
      add("Add", {sum, scaled(node.inputs[2], "beta")});
    nodes.back().set(NodeField::output, std::string_view(node.outputs[0]));
    replaced_.insert(layer.weight);
    return nodes;
  }

  const Tensors& tensors() const { return tensors_; }
  const std::set<std::string>& replaced() const { return replaced_; }

 private:
  /// The node keeps its name and its metadata, which tell its module.
  void rewrite(Message& node, const std::string& x, const Adapter& layer,
               const BlockScheme& scheme) {
    node.set(NodeField::op, std::string_view("MatMulNBits")).set(NodeField::domain, kMicrosoft);
    node.set(NodeField::input, std::string_view(x)).remove(NodeField::attribute);
    for (const std::string& input : operandsFor(layer, scheme)) node.add(NodeField::input, input);
    for (const auto& [name, value] : {std::pair{"K", layer.inputs},
                                      {"N", layer.outputs},
                                      {"bits", bits_},
                                      {"block_size", block_},
                                      {"accuracy_level", accuracyLevel_}}) {
      setAttribute(node, attributeOf(name, value));
    }
  }

  /// Layers that read a weight alike share its codes.
  const Names& operandsFor(const Adapter& layer, const BlockScheme& scheme) {
    Names& names = operands_[{layer.weight, layer.inputs, layer.isTransposed, layer.dtype}];
    if (!names.empty()) return names;
    const Tensor weight = file_.initializer(layer.weight);
    std::atomic<bool> isFinite = true;
    const BlockCodes codes = codesFor(scheme, [&](int64_t out) {
      std::vector<double> row(layer.inputs);
      for (int64_t in = 0; in < layer.inputs; ++in) {
        row[in] = elementOf<double>(
            weight, layer.isTransposed ? in * layer.outputs + out : out * layer.inputs + in);
        if (!std::isfinite(row[in])) isFinite = false;
      }
      return isFinite ? row : std::vector<double>(layer.inputs);
    });
    require(isFinite, "cannot quantise '{}', which holds NaN or infinity", layer.weight);
    file_.findInitializer(layer.weight)->release();
    for (const auto& [suffix, tensor] : {std::pair{fmt::format("_Q{}", bits_), codes.codes},
                                         {"_scales", codes.scales},
                                         {"_zero_points", codes.zeros}}) {
      tensors_[names.emplace_back(names_.freshName(layer.weight + suffix))] = tensor;
    }
    return names;
  }

  const File& file_;
  GraphEditor names_;
  int64_t bits_, block_, accuracyLevel_;
  std::set<std::string> weights_, replaced_;
  std::map<std::tuple<std::string, int64_t, bool, DType>, Names> operands_;
  Tensors tensors_;
};

/// How often each name is an input of a node or an output of a graph.
std::map<std::string, int64_t> readCounts(const Message& model) {
  std::map<std::string, int64_t> counts;
  editAll(model, Kind::graph, [&](const Message& graph) {
    for (const Message& node : graph.children(GraphField::node)) {
      for (const std::string& name : node.texts(NodeField::input)) ++counts[name];
    }
    for (const Message& output : graph.children(GraphField::output))
      ++counts[output.text(ValueInfoField::name)];
    return false;
  });
  return counts;
}

/// Removes these weights, and the nodes that pass them on, where nothing reads them.
std::shared_ptr<const File> withoutUnread(const File& file, const std::set<std::string>& weights) {
  std::map<std::string, int64_t> reads = readCounts(file.message());
  GraphEditor editor(file);
  for (auto last = file.graph().nodes.rbegin(); last != file.graph().nodes.rend(); ++last) {
    const NodeProto& node = *last;
    if (!passesWeightOn(file, node) || reads[node.outputs[0]] > 0 ||
        !weights.contains(weightUnder(file, node.outputs[0])->name())) {
      continue;
    }
    editor.remove(node.outputs[0]);
    --reads[node.inputs[0]];
  }
  for (const std::string& weight : weights) {
    if (reads[weight] == 0) editor.remove(weight);
  }
  return std::make_shared<const File>(editor.model());
}

/// The MatMulNBits whose codes these are, if its columns are in order, and nothing but its copies
/// reads its codes, scales and zero points.
const NodeProto* soleLayerOf(const File& file, const std::string& codes) {
  const auto operandsOf = [](const NodeProto& node) {
    Names names = node.op == "MatMulNBits" ? node.inputs : Names();
    names.resize(5);
    return Names(names.begin() + 1, names.end());
  };
  const NodeProto* layer = nullptr;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (node.op == "MatMulNBits" && operandsOf(node)[0] == codes) layer = &node;
  });
  if (layer == nullptr) return nullptr;
  const Names own = operandsOf(*layer);
  bool isSole = own.back().empty();
  for (const std::string& name : own) {
    if (name.empty()) continue;
    isSole &= file.findInitializer(name) != nullptr;
    forEachNode(file.graph(), [&](const NodeProto& node) {
      isSole &= std::ranges::count(node.inputs, name) == 0 || operandsOf(node) == own;
    });
  }
  return isSole ? layer : nullptr;
}

}  // namespace

std::shared_ptr<const File> quantized(const File& file, int64_t bits, int64_t block,
                                      int64_t accuracyLevel) {
  require(bits == 4 || bits == 8, "bits must be 4 or 8, not {}", bits);
  require(block >= 16 && block <= 256 && std::has_single_bit(static_cast<uint64_t>(block)),
          "block must be 16, 32, 64, 128 or 256, not {}", block);
  require(accuracyLevel >= 0 && accuracyLevel <= 4, "accuracy_level must be from 0 to 4, not {}",
          accuracyLevel);
  Quantizer quantizer(file, bits, block, accuracyLevel);
  Message model = editLayers(file, std::bind_front(&Quantizer::replace, &quantizer));
  require(!quantizer.replaced().empty(),
          "there is nothing to quantise: the model has no MatMul or Gemm by a weight of float32 or "
          "float16 that blocks of {} would make smaller",
          block);
  Message graph = model.child(ModelField::graph);
  for (const auto& [name, tensor] : quantizer.tensors())
    graph.add(GraphField::initializer, tensorMessage(name, tensor));
  Opsets opsets = file.opsets();
  opsets.try_emplace(std::string(kMicrosoft), 1);
  return withoutUnread(File(withGraph(std::move(model), std::move(graph), opsets)),
                       quantizer.replaced());
}

bool requantize(const File& file, const std::string& weight, const WeightChange& change,
                Tensors& tensors) {
  const NodeProto* layer = soleLayerOf(file, weight);
  if (layer == nullptr) return false;
  const auto valueOf = [&](size_t i) {
    const std::string name = i < layer->inputs.size() ? layer->inputs[i] : "";
    return name.empty()             ? Tensor()
           : tensors.contains(name) ? tensors.at(name)
                                    : file.initializer(name);
  };
  const BlockCodes old{valueOf(1), valueOf(2), valueOf(3)};
  using enum BlockScheme::Zeros;
  const BlockScheme scheme{.outputs = layer->integer("N", 0),
                           .inputs = layer->integer("K", 0),
                           .bits = layer->integer("bits", 4),
                           .block = layer->integer("block_size", 0),
                           .dtype = old.scales.dtype(),
                           .zeros = old.zeros.size() == 0        ? middle
                                    : isFloat(old.zeros.dtype()) ? floating
                                                                 : packed};
  require(old.fits(scheme), "the codes, scales or zero points of {} do not fit its attributes",
          layer->describe());
  const BlockCodes sum = codesPlus(scheme, old, [&](int64_t out) { return change.row(out); });
  tensors[layer->inputs[1]] = sum.codes;
  tensors[layer->inputs[2]] = sum.scales;
  if (scheme.zeros != middle) tensors[layer->inputs[3]] = sum.zeros;
  return true;
}

}  // namespace regrad::onnx
