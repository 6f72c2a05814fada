#include "onnx/edit/roles.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/format/fixed_tables.hpp"

namespace regrad::onnx {
namespace {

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

bool isProduct(const NodeProto& node) {
  return node.op.find("MatMul") != std::string::npos || node.op.ends_with("Gemm") ||
         node.op.ends_with("Conv") || isOneOf(node, {"ConvTranspose", "Einsum"});
}

bool isArithmetic(const NodeProto& node) {
  return isOneOf(node, {"Add", "Sub", "Mul", "Div"}) && node.inputs.size() == 2;
}

bool decides(const NodeProto& node) {
  return isOneOf(node, {"ArgMax", "ArgMin", "Hardmax", "TopK", "Round", "Sign", "Less",
                        "LessOrEqual", "Greater", "GreaterOrEqual"});
}

Roles::Reach passage(const File& file, const NodeProto& node, size_t i) {
  using Reach = Roles::Reach;
  if (isTrainableInput(node, i))
    return i > 0 && spellsGroupNorm(file, node) ? Reach::none : Reach::output;
  if (!node.is("Pow")) return node.is("Clip") ? Reach::setting : Reach::none;
  const NodeProto* base = file.producer(node.inputs[0]);
  const bool isPositive = base != nullptr && isOneOf(*base, {"Clip", "Max", "Relu", "Abs", "Exp",
                                                             "Softplus", "Sigmoid"});
  return isPositive ? Reach::exponent : Reach::setting;
}

bool holdsAny(const std::unordered_set<std::string_view>& set, const Names& names) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return !name.empty() && set.contains(name); });
}

}  // namespace

Roles::Roles(const File& file) : file_(file), directUses_(file) {
  for (const TensorProto& tensor : file.graph().initializers) views_[tensor.name()] = tensor.name();
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto view = views_.find(node.inputs[i]);
      if (view == views_.end() || isOneOf(node, {"Shape", "Size"})) continue;
      const std::string_view tensor = view->second;
      if (!onlyRearranges(node)) {
        uses_[tensor].push_back({&node, i});
      } else if (i == 0 && !node.outputs.empty() && !node.outputs[0].empty()) {
        views_[node.outputs[0]] = tensor;
      }
    }
    const size_t guarded = node.is("Div") ? 1 : 0;
    if (isOneOf(node, {"Sqrt", "Log", "Reciprocal", "Div", "Pow"}) &&
        guarded < node.inputs.size()) {
      guarded_.insert(node.inputs[guarded]);
    }
  });
  followData();
  for (const Reach least : {Reach::setting, Reach::exponent, Reach::decision, Reach::output}) {
    NameSet reached;
    reachBack(file.graph(), least, false, reached);
    for (const std::string_view name : reached) reach_[name] = least;
  }
  reachBack(file.graph(), Reach::decision, true, outsideAngles_);
}

bool Roles::isLayer(const NodeProto& node) const {
  if (node.is("Gather") && !node.inputs.empty() && views_.contains(node.inputs[0])) {
    const TensorProto& table = *file_.findInitializer(views_.at(node.inputs[0]));
    return table.shape().size() > 1 && isFloat(table.dtype().value_or(DType::string));
  }
  const auto isStored = [&](const std::string& name) {
    return !name.empty() && !fed_.contains(name);
  };
  return (isProduct(node) || node.op.ends_with("Normalization") ||
          isOneOf(node, {"PRelu", "RNN", "GRU", "LSTM"})) &&
         std::ranges::any_of(node.inputs, isStored);
}

bool Roles::keepsFeatures(const NodeProto& node) const {
  // Keras makes the mean of its Normalization an input.
  if (isArithmetic(node) && node.is("Sub") && raw_.contains(node.inputs[1])) return true;
  if (isArithmetic(node)) return !fed_.contains(node.inputs[0]) || !fed_.contains(node.inputs[1]);
  return onlyRearranges(node) || isOneOf(node, {"Resize", "Pad", "Slice", "Gather", "Concat"});
}

void Roles::followData() {
  const std::vector<NodeProto>& nodes = file_.graph().nodes;
  const auto add = [](NameSet& set, const Names& names) { set.insert(names.begin(), names.end()); };
  for (const ValueInfo& input : file_.graph().inputs) {
    if (file_.findInitializer(input.name) == nullptr) fed_.insert(input.name);
  }
  raw_ = fed_;
  for (const NodeProto& node : nodes) {
    if (!holdsAny(fed_, node.inputs) && !holdsAny(fed_, node.captures)) continue;
    if (isLayer(node) || !node.captures.empty() || holdsAny(afterLayer_, node.inputs)) {
      add(afterLayer_, node.outputs);
    } else if (keepsFeatures(node) && holdsAny(raw_, node.inputs)) {
      add(raw_, node.outputs);
    }
    add(fed_, node.outputs);
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const bool hasWeights = isLayer(*node);
    if (hasWeights || holdsAny(beforeLayer_, node->outputs)) add(beforeLayer_, node->inputs);
    if (hasWeights || (keepsFeatures(*node) && holdsAny(intoLayer_, node->outputs))) {
      add(intoLayer_, node->inputs);
    }
  }
}

void Roles::reachBack(const GraphProto& graph, Reach least, bool stopsAtAngles,
                      NameSet& reached) const {
  for (const ValueInfo& output : graph.outputs) reached.insert(output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (least <= Reach::decision && decides(*node)) {
      for (const std::string& scores : node->inputs) {
        if (afterLayer_.contains(scores)) reached.insert(scores);
      }
    }
    if (stopsAtAngles && isOneOf(*node, {"Sin", "Cos"})) continue;
    if (!holdsAny(reached, node->outputs)) continue;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (passage(file_, *node, i) >= least) reached.insert(node->inputs[i]);
    }
    for (const AttributeProto& attribute : node->attributes) {
      for (const GraphProto& body : attribute.graphs)
        reachBack(body, least, stopsAtAngles, reached);
    }
    if (node->isGradient()) reached.insert(node->captures.begin(), node->captures.end());
  }
}

Roles::Role Roles::roleIn(const Use& use, const Ints& shape) const {
  const NodeProto& node = *use.node;
  if ((isProduct(node) && use.input < 2) || (node.is("Gather") && isLayer(node)))
    return Role::matrix;
  if (!node.is("Gather") && isLayer(node)) return Role::layerInput;
  if (product(shape) == 1 && isOneOf(node, {"Add", "Max"}) && holdsAny(guarded_, node.outputs)) {
    return Role::epsilon;
  }
  const auto axes = std::ranges::count_if(shape, [](int64_t size) { return size > 1; });
  if (!isArithmetic(node) || axes > 1) return Role::other;
  const std::string& data = node.inputs[1 - use.input];
  if (!holdsAny(beforeLayer_, node.outputs)) {
    return afterLayer_.contains(data) ? Role::outputScaling : Role::other;
  }
  // Centring and dividing are how data is standardised. A scale or a shift that goes straight
  // into a layer can learn nothing that the layer cannot.
  const auto standardises = [](const NodeProto* step) {
    return step != nullptr && isOneOf(*step, {"Sub", "Div"});
  };
  const bool scales = standardises(&node) || standardises(file_.producer(data)) ||
                      holdsAny(intoLayer_, node.outputs);
  return raw_.contains(data) && scales ? Role::inputScaling : Role::other;
}

Roles::Role Roles::of(const TensorProto& tensor) const {
  Role role = Role::other;
  for (const Use& use : usesOf(tensor.name())) role = std::min(role, roleIn(use, tensor.shape()));
  return role;
}

bool Roles::isInAffineLayer(std::string_view tensor) const {
  const auto addsBias = [&](const Use& use) {
    const NodeProto& node = *use.node;
    if (!node.is("Add") || node.inputs.size() != 2) return false;
    return std::ranges::any_of(std::initializer_list<size_t>{0, 1}, [&](size_t i) {
      const NodeProto* before = file_.producer(node.inputs[i]);
      return before != nullptr && isProduct(*before) && isLayer(*before) &&
             views_.contains(node.inputs[1 - i]);
    });
  };
  return std::ranges::any_of(usesOf(tensor), [&](const Use& use) {
    if (!isProduct(*use.node) || use.node->outputs.empty()) return addsBias(use);
    return std::ranges::any_of(directUses_.of(use.node->outputs[0]), addsBias);
  });
}

Roles::Reach Roles::reach(std::string_view tensor) const {
  const auto found = reach_.find(tensor);
  return found == reach_.end() ? Reach::none : found->second;
}

std::string Roles::whyUnreached(std::string_view tensor) const {
  if (directUses_.count(tensor) == 0) return "not used";
  if (directUses_.of(tensor).empty()) return "no gradient reaches it";
  const auto [node, input] = directUses_.of(tensor).front();
  if (node->is("BatchNormalization") && input >= 3) return "a running statistic";
  if (spellsGroupNorm(file_, *node)) return "the ones or zeros of an exported GroupNorm";
  if (!isTrainableInput(*node, input)) return fmt::format("a setting of {}", node->op);
  return "no gradient reaches it";
}

const std::vector<Use>& Roles::usesOf(std::string_view tensor) const {
  static const std::vector<Use> kNone;
  const auto found = uses_.find(tensor);
  return found == uses_.end() ? kNone : found->second;
}

}  // namespace regrad::onnx
