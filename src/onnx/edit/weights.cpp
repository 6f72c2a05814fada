#include "onnx/edit/weights.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/dtype.hpp"
#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/fixed_tables.hpp"

namespace regrad::onnx {
namespace {

using NameViews = std::unordered_set<std::string_view>;

/// How many of a node's inputs, from the first, are worth a gradient. The others are indices,
/// shapes, bounds, exponents, ratios and running statistics.
size_t leadingTrainableInputs(const NodeProto& node) {
  // clang-format off
  if (isOneOf(node, {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
                     "IsNaN", "IsInf", "ArgMax", "ArgMin", "Floor", "Ceil", "Round", "Sign",
                     "Hardmax", "OneHot", "Range", "EyeLike", "Detach", "NonZero",
                     "NonMaxSuppression", "RandomNormalLike", "RandomUniformLike",
                     "GatherBlockQuantized", "QEmbedLayerNormalization", "MurmurHash3"})) return 0;
  if (node.op.starts_with("QLinear") || node.op == "QGemm") return 0;
  if (isOneOf(node, {"Resize", "Upsample", "Clip", "Pow", "Dropout", "Pad", "CastLike", "Gather",
                     "GatherElements", "QuantizeLinear", "DequantizeLinear", "RotaryEmbedding",
                     "SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "MatMulNBits",
                     "STFT", "RoiAlign", "MaxRoiPool", "CropAndResize", "MRotaryEmbedding",
                     "MatMulBnb4", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"})) return 1;
  // clang-format on
  if (node.is("BatchNormalization") || node.op == "QAttention") return 3;
  if (node.op == "SparseAttention") return 5;
  if (node.op == "DynamicQuantizeLSTM") return 8;
  if (node.is("Cast") && !isFloat(dtypeFromCode(node.integer("to", 1)).value_or(DType::string))) {
    return 0;
  }
  return node.inputs.size();
}

/// The same for ops that have scales or rotary tables between their other inputs.
bool isTrainableInput(const NodeProto& node, size_t i) {
  if (node.op == "QMoE" && (i == 3 || i == 6 || i == 9 || i > 14)) return false;
  if (node.op == "GroupQueryAttention" && (i == 7 || i == 8 || i == 12 || i == 13)) return false;
  return i < leadingTrainableInputs(node);
}

/// PyTorch exports GroupNorm as a Reshape, then an InstanceNormalization by ones and zeros.
bool spellsGroupNorm(const File& file, const NodeProto& node) {
  if (!node.is("InstanceNormalization") || node.inputs.size() != 3) return false;
  const NodeProto* source = file.producer(node.inputs[0]);
  const auto isAll = [&](const std::string& name, double value) {
    const TensorProto* proto = file.findInitializer(file.original(name));
    if (!proto || !isFloat(proto->dtype().value_or(DType::string))) return false;
    const Tensor tensor = proto->decode();
    return tensor.size() > 0 && isUniform(tensor) && elementOf<double>(tensor, 0) == value;
  };
  return source && source->is("Reshape") && isAll(node.inputs[1], 1) && isAll(node.inputs[2], 0) &&
         !file.original(node.inputs[1]).ends_with("weight");
}

/// An Add of one number under a root or a logarithm, or in a divisor.
NameViews epsilons(const File& file) {
  NameViews found;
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
               std::initializer_list<std::string_view> barriers, NameViews& reached) {
  for (const ValueInfo& output : graph.outputs) reached.insert(output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto isReached = [&](const std::string& name) { return reached.contains(name); };
    if (isOneOf(*node, barriers) || std::ranges::none_of(node->outputs, isReached)) continue;
    const size_t count = spellsGroupNorm(file, *node) ? 1 : node->inputs.size();
    for (size_t i = 0; i < std::min(count, node->inputs.size()); ++i) {
      if (!node->inputs[i].empty() && isTrainableInput(*node, i)) reached.insert(node->inputs[i]);
    }
    for (const AttributeProto& attribute : node->attributes) {
      for (const GraphProto& body : attribute.graphs) reachBack(file, body, barriers, reached);
    }
    if (node->isGradient()) reached.insert(node->captures.begin(), node->captures.end());
  }
}

/// The initializers that are operands of layers, where even a single number is a weight.
NameViews layerOperands(const File& file) {
  NameViews found;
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

  NameViews found() const {
    NameViews names;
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

/// Says why an initializer is no weight.
class Judge {
 public:
  explicit Judge(const File& file)
      : file_(file), uses_(file), guards_(epsilons(file)), operands_(layerOperands(file)) {
    reachBack(file, file.graph(), {}, reached_);
    reachBack(file, file.graph(), {"Sin", "Cos"}, reached_without_angles_);
  }

  /// The reason for each of `names`, which is empty for a weight.
  std::map<std::string, std::string> reasons(const Names& names) const {
    std::map<std::string, std::string> found;
    RotaryTables rotary;
    for (const std::string& name : names) {
      const TensorProto& proto = *file_.findInitializer(name);
      std::string& reason = found[name] = byUse(proto);
      if (!reason.empty() || proto.note() == kDeclaredWeight) continue;
      const Tensor tensor = proto.decode();
      reason = byValue(name, tensor);
      if (reason.empty()) rotary.consider(name, tensor);
    }
    for (const std::string_view name : rotary.found()) found[std::string(name)] = "a rotary table";
    return found;
  }

 private:
  std::string byUse(const TensorProto& proto) const {
    const std::string& name = proto.name();
    const int64_t count = product(proto.shape());
    if (!proto.dtype()) return "of an unknown type";
    if (!isFloat(*proto.dtype())) return fmt::format("holds {}", dtype_name(*proto.dtype()));
    if (count == 0) return "empty";
    if (!reached_.contains(name)) return whyUnreached(name);
    if (proto.note() == kDeclaredWeight) return "";
    if (count == 1 && guards_.contains(name) && !operands_.contains(name)) return "an epsilon";
    // torch.export calls its literals val_1, val_2 and so on.
    const bool is_literal = name.starts_with("val_");
    if (proto.shape().empty() || (count == 1 && is_literal && !operands_.contains(name))) {
      return "a single constant";
    }
    if (name.ends_with("running_mean") || name.ends_with("running_var"))
      return "a running statistic";
    if (name.ends_with("_scale") &&
        file_.findInitializer(name.substr(0, name.size() - 5) + "quantized")) {
      return "the scale of a quantised weight";
    }
    return normalisesInput(proto) ? "the mean or deviation that normalises an input" : "";
  }

  std::string whyUnreached(std::string_view name) const {
    if (uses_.of(name).empty())
      return uses_.count(name) == 0 ? "not used" : "no gradient reaches it";
    const auto [node, input] = uses_.of(name).front();
    if (node->is("BatchNormalization") && input >= 3) return "a running statistic";
    if (spellsGroupNorm(file_, *node)) return "the ones or zeros of an exported GroupNorm";
    if (!isTrainableInput(*node, input)) return fmt::format("a setting of {}", node->op);
    return "no gradient reaches it";
  }

  /// As in (image - mean) / std, where the names or the three channels say so.
  bool normalisesInput(const TensorProto& proto) const {
    const std::string& name = proto.name();
    const bool is_named = name.ends_with("mean") || name.ends_with("std");
    const bool is_rgb = proto.shape() == Ints{3, 1, 1} || proto.shape() == Ints{1, 3, 1, 1};
    if ((!is_named && !is_rgb) || uses_.of(name).size() != 1) return false;
    const auto [user, input] = uses_.of(name).front();
    if (input != 1 || !isOneOf(*user, {"Sub", "Div"})) return false;
    const NodeProto* node = user;
    while (node != nullptr && !node->inputs.empty() &&
           (onlyRearranges(*node) || isOneOf(*node, {"Sub", "Div", "Mul", "Resize"}))) {
      node = file_.producer(node->inputs[0]);
    }
    return node == nullptr;
  }

  std::string byValue(const std::string& name, const Tensor& tensor) const {
    const bool is_table = tensor.shape().size() >= 2 && !operands_.contains(name);
    if (isMask(tensor) ||
        (is_table && isBinary(tensor) && name.find("mask") != std::string::npos)) {
      return "a mask";
    }
    if (!reached_without_angles_.contains(name) && isFrequencyLadder(tensor))
      return "the frequencies of positions";
    return is_table && isSinusoidal(tensor) ? "a sinusoidal table of positions" : "";
  }

  const File& file_;
  Uses uses_;
  NameViews guards_, operands_, reached_, reached_without_angles_;
};

Names initializerNames(const File& file) {
  Names names;
  for (const TensorProto& tensor : file.graph().initializers) names.push_back(tensor.name());
  return names;
}

}  // namespace

std::vector<std::string> defaultWeights(const File& file) {
  return defaultWeights(file, initializerNames(file));
}

std::vector<std::string> defaultWeights(const File& file, const Names& candidates) {
  const std::map<std::string, std::string> reasons = Judge(file).reasons(candidates);
  Names weights = candidates;
  std::erase_if(weights, [&](const std::string& name) { return !reasons.at(name).empty(); });
  return weights;
}

std::map<std::string, std::string> nonWeights(const File& file) {
  std::map<std::string, std::string> reasons = Judge(file).reasons(initializerNames(file));
  std::erase_if(reasons, [](const auto& entry) { return entry.second.empty(); });
  return reasons;
}

std::vector<std::string> runningStatistics(const File& file) {
  Names names;
  NameViews seen;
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

std::optional<std::string> logitsBehind(const File& file, std::string_view tensor) {
  const NodeProto* node = file.producer(file.original(tensor));
  if (!node || node->inputs.empty() || !(node->is("Softmax") || node->is("Sigmoid"))) return {};
  return node->inputs[0];
}

}  // namespace regrad::onnx
