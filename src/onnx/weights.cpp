#include "onnx/weights.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/dtype.hpp"
#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/tables.hpp"

namespace regrad::onnx {
namespace {

using NameSet = std::unordered_set<std::string_view>;

bool isOneOf(const NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

/// Whether the node's result is its first input in another shape, order or type.
bool onlyRearranges(const NodeProto& node) {
  return isOneOf(node, {"Identity", "Transpose", "Cast", "CastLike", "Reshape", "Flatten",
                        "Squeeze", "Unsqueeze"});
}

/// How many of a node's inputs, from the first, are worth a gradient. The others are indices,
/// shapes, bounds, exponents, ratios and running statistics.
size_t trainableInputs(const NodeProto& node) {
  // clang-format off
  if (isOneOf(node, {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
                     "IsNaN", "IsInf", "ArgMax", "ArgMin", "Floor", "Ceil", "Round", "Sign",
                     "Hardmax", "OneHot", "Range", "EyeLike", "Detach", "NonZero",
                     "NonMaxSuppression", "RandomNormalLike", "RandomUniformLike"})) return 0;
  if (isOneOf(node, {"Resize", "Upsample", "Clip", "Pow", "Dropout", "Pad", "CastLike", "Gather",
                     "GatherElements", "QuantizeLinear", "DequantizeLinear", "RotaryEmbedding",
                     "SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"})) return 1;
  // clang-format on
  if (node.is("BatchNormalization")) return 3;
  if (node.is("Cast") && !isFloat(dtypeFromCode(node.integer("to", 1)).value_or(DType::string))) {
    return 0;
  }
  return node.inputs.size();
}

/// PyTorch exports GroupNorm as a Reshape, then an InstanceNormalization by ones and zeros.
bool spellsGroupNorm(const File& file, const NodeProto& node) {
  if (!node.is("InstanceNormalization") || node.inputs.size() != 3) return false;
  const NodeProto* source = file.producer(node.inputs[0]);
  const auto isAll = [&](const std::string& name, double value) {
    const TensorProto* proto = file.findInitializer(file.original(name));
    if (!proto || !isFloat(proto->dtype().value_or(DType::string))) return false;
    const Tensor tensor = proto->decode();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (elementOf<double>(tensor, i) != value) return false;
    }
    return true;
  };
  return source && source->is("Reshape") && isAll(node.inputs[1], 1) && isAll(node.inputs[2], 0) &&
         !file.original(node.inputs[1]).ends_with("weight");
}

/// An Add of one number under a root or a logarithm, or in a divisor.
NameSet epsilons(const File& file) {
  NameSet found;
  for (const NodeProto& node : file.graph().nodes) {
    const size_t guarded = node.is("Div") ? 1 : 0;
    if (!isOneOf(node, {"Sqrt", "Log", "Reciprocal", "Div", "Pow"})) continue;
    const NodeProto* sum =
        guarded < node.inputs.size() ? file.producer(node.inputs[guarded]) : nullptr;
    if (!sum || !isOneOf(*sum, {"Add", "Max"})) continue;
    for (const std::string& term : sum->inputs) found.insert(file.original(term));
  }
  return found;
}

/// Adds to `reached` what the gradient of the graph's outputs flows to, and stops at `barriers`.
void reachBack(const File& file, const GraphProto& graph,
               std::initializer_list<std::string_view> barriers, NameSet& reached) {
  for (const ValueInfo& output : graph.outputs) reached.insert(output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto isReached = [&](const std::string& name) { return reached.contains(name); };
    if (isOneOf(*node, barriers) || std::ranges::none_of(node->outputs, isReached)) continue;
    const size_t count = spellsGroupNorm(file, *node) ? 1 : trainableInputs(*node);
    for (size_t i = 0; i < std::min(count, node->inputs.size()); ++i) {
      if (!node->inputs[i].empty()) reached.insert(node->inputs[i]);
    }
    for (const AttributeProto& attribute : node->attributes) {
      for (const GraphProto& body : attribute.graphs) reachBack(file, body, barriers, reached);
    }
    if (node->isGradient()) reached.insert(node->captures.begin(), node->captures.end());
  }
}

/// The initializers that are operands of layers, where even a single number is a weight.
NameSet layerOperands(const File& file) {
  NameSet found;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!isOneOf(node, {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"})) return;
    for (const std::string& input : node.inputs) found.insert(file.original(input));
  });
  return found;
}

/// Finds the pairs of cosine and sine tables among the tensors that it is shown.
class RotaryTables {
 public:
  void consider(const std::string& name, const Tensor& tensor) {
    if (tensor.shape().size() < 2) return;
    if (elementOf<double>(tensor, 0) == 1) cosines_.emplace_back(name, tensor);
    if (elementOf<double>(tensor, 0) == 0) sines_.emplace_back(name, tensor);
  }

  NameSet found() const {
    NameSet names;
    for (const auto& [cosineName, cosine] : cosines_) {
      for (const auto& [sineName, sine] : sines_) {
        if (names.contains(cosineName) && names.contains(sineName)) continue;
        if (areCosinesAndSines(cosine, sine)) names.insert({cosineName, sineName});
      }
    }
    return names;
  }

 private:
  std::vector<std::pair<std::string_view, Tensor>> cosines_;
  std::vector<std::pair<std::string_view, Tensor>> sines_;
};

}  // namespace

std::vector<std::string> defaultWeights(const File& file) {
  NameSet reached;
  NameSet reachedWithoutAngles;
  reachBack(file, file.graph(), {}, reached);
  reachBack(file, file.graph(), {"Sin", "Cos"}, reachedWithoutAngles);
  const NameSet guards = epsilons(file);
  const NameSet operands = layerOperands(file);

  Names weights;
  RotaryTables rotary;
  for (const TensorProto& proto : file.graph().initializers) {
    const std::string& name = proto.name();
    const int64_t count = product(proto.shape());
    if (!isFloat(proto.dtype().value_or(DType::string)) || proto.shape().empty()) continue;
    if (count == 0 || !reached.contains(name)) continue;
    // torch.export calls its literals val_1, val_2 and so on.
    const bool isLiteral = guards.contains(name) || name.starts_with("val_");
    if (count == 1 && isLiteral && !operands.contains(name)) continue;
    const Tensor tensor = proto.decode();
    if (isMask(tensor)) continue;
    if (!reachedWithoutAngles.contains(name) && isFrequencyLadder(tensor)) continue;
    rotary.consider(name, tensor);
    weights.push_back(name);
  }
  const NameSet tables = rotary.found();
  std::erase_if(weights, [&](const std::string& name) { return tables.contains(name); });
  return weights;
}

bool usesBatchStatistics(const NodeProto& batchNorm) {
  if (batchNorm.opset >= 14) return batchNorm.integer("training_mode", 0) != 0;
  if (batchNorm.opset < 7) return batchNorm.integer("is_test", 0) == 0;
  const Names& outputs = batchNorm.outputs;
  return std::ranges::count_if(outputs, [](const std::string& name) { return !name.empty(); }) > 1;
}

std::vector<std::string> runningStatistics(const File& file) {
  Names names;
  NameSet seen;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!node.is("BatchNormalization") || !usesBatchStatistics(node)) return;
    for (size_t i = 3; i < node.inputs.size(); ++i) {
      const std::string_view name = file.original(node.inputs[i]);
      if (file.findInitializer(name) && seen.insert(name).second) names.emplace_back(name);
    }
  });
  return names;
}

std::map<std::string, std::vector<std::string>> userNames(const File& file) {
  std::map<std::string, Names> users;
  std::unordered_map<std::string_view, Names*> usersOfSource;
  for (const TensorProto& tensor : file.graph().initializers) {
    usersOfSource[tensor.name()] = &users[tensor.name()];
  }
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto source = usersOfSource.find(node.inputs[i]);
      if (source == usersOfSource.end()) continue;
      Names* names = source->second;
      if (!node.name.empty() && (names->empty() || names->back() != node.name)) {
        names->push_back(node.name);
      }
      if (i == 0 && onlyRearranges(node) && !node.outputs.empty() && !node.outputs[0].empty()) {
        usersOfSource[node.outputs[0]] = names;
      }
    }
  });
  return users;
}

std::vector<std::string> weightWarnings(const File& file) {
  NameSet read;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!node.is("Identity")) read.insert(node.inputs.begin(), node.inputs.end());
  });
  // The names under which layers read each initializer.
  std::map<std::string_view, std::set<std::string>> aliases;
  for (const std::string_view name : read) aliases[file.original(name)].emplace(name);

  std::erase_if(aliases, [&](const auto& entry) {
    return entry.second.size() < 2 || !file.findInitializer(entry.first);
  });
  // Finding the weights reads all their values, which opening a model should not.
  if (aliases.empty()) return {};

  Names merged = defaultWeights(file);
  std::erase_if(merged, [&](const std::string& weight) { return !aliases.contains(weight); });
  if (merged.empty()) return {};
  const std::set<std::string>& example = aliases[merged[0]];
  return {fmt::format(
      "the exporter merged weights that had equal values, in {} group(s) such as {}, and each "
      "group will train as one weight. To train them apart, export with "
      "training=TrainingMode.TRAINING and do_constant_folding=False, or once their values differ",
      merged.size(), quotedList({example.begin(), example.end()}, 4))};
}

std::optional<std::string> logitsBehind(const File& file, std::string_view tensor) {
  const NodeProto* node = file.producer(file.original(tensor));
  if (!node || node->inputs.empty() || !(node->is("Softmax") || node->is("Sigmoid"))) return {};
  return node->inputs[0];
}

}  // namespace regrad::onnx
