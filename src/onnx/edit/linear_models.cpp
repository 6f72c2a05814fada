#include "onnx/edit/linear_models.hpp"

#include <algorithm>

#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

bool isLinearModel(const NodeProto& node) {
  return node.domain == "ai.onnx.ml" && isOneOf(node, {"LinearRegressor", "LinearClassifier"});
}

std::vector<float> realsOf(const NodeProto& node, std::string_view name) {
  const AttributeProto* attribute = node.attribute(name);
  return attribute != nullptr ? attribute->reals : std::vector<float>();
}

std::string wordOf(const NodeProto& node, std::string_view name, const std::string& otherwise) {
  const AttributeProto* attribute = node.attribute(name);
  return attribute != nullptr && !attribute->strings.empty() ? attribute->strings[0] : otherwise;
}

std::optional<Tensor> labelsOf(const NodeProto& node) {
  const AttributeProto *words = node.attribute("classlabels_strings"),
                       *numbers = node.attribute("classlabels_ints");
  if (words != nullptr && !words->strings.empty())
    return Tensor::strings(words->strings, {std::ssize(words->strings)});
  if (numbers == nullptr || numbers->integers.empty()) return std::nullopt;
  return Tensor::copy_of({numbers->integers.data(), {std::ssize(numbers->integers)}});
}

/// Whether the first half is minus the second.
bool isMirrored(const std::vector<float>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  return std::equal(values.begin(), middle, middle, values.end(),
                    [](float a, float b) { return a == -b; });
}

class LinearSpeller {
 public:
  explicit LinearSpeller(const File& file) : file_(file), editor_(file) {}

  std::shared_ptr<const File> spelledOut() {
    for (Message& message : editor_.graph().children(GraphField::node)) {
      const NodeProto node = readNode(message, file_.opsets());
      if (node.qualifiedOp() == "ai.onnx.ml.Normalizer" && node.outputs.size() == 1 &&
          node.inputs.size() == 1 && wordOf(node, "norm", "MAX") == "L1" &&
          (distributions_.contains(node.inputs[0]) || logits_.contains(node.inputs[0]))) {
        normalise(node);
      } else if (!isLinearModel(node) || !spell(node)) {
        nodes_.push_back(std::move(message));
      }
    }
    if (weights_.empty()) return nullptr;
    editor_.graph().remove(GraphField::node);
    for (Message& node : nodes_) editor_.graph().add(GraphField::node, std::move(node));
    editor_.setTensors(weights_);
    std::set<std::string> names;
    for (const auto& [name, weight] : weights_) names.insert(name);
    editor_.annotate(names, kDeclaredWeight);
    return std::make_shared<const File>(editor_.model());
  }

 private:
  std::string add(const std::string& op, Names inputs, std::vector<AttributeProto> attributes = {},
                  std::string output = "") {
    if (output.empty()) output = editor_.freshName(stem_ + "/" + op);
    nodes_.push_back(nodeMessage({.op = op,
                                  .inputs = std::move(inputs),
                                  .outputs = {output},
                                  .attributes = std::move(attributes)}));
    return output;
  }

  std::string literal(const TensorView& value) {
    return add("Constant", {}, {attributeOf("value", Tensor::copy_of(value))});
  }

  std::string weight(const std::string& role, const float* values, const Ints& shape) {
    std::string name = editor_.freshName(stem_ + "." + role);
    weights_[name] = Tensor::copy_of({values, shape});
    return name;
  }

  /// Sigmoids divided by their sum are the softmax of their logarithms, which cannot underflow.
  void normalise(const NodeProto& node) {
    const auto logits = logits_.find(node.inputs[0]);
    if (logits == logits_.end()) {
      add("Identity", node.inputs, {}, node.outputs[0]);
    } else {
      const std::string logs = add("Neg", {add("Softplus", {add("Neg", {logits->second})})});
      add("Softmax", {logs}, {}, node.outputs[0]);
    }
  }

  /// Adds nothing, and returns false, for a node that is invalid or has no such form.
  bool spell(const NodeProto& node) {
    const bool classifies = node.op == "LinearClassifier";
    const std::optional<Tensor> labels = labelsOf(node);
    const std::vector<float> w = realsOf(node, "coefficients"), b = realsOf(node, "intercepts");
    const std::string transform = wordOf(node, "post_transform", "NONE");
    const int64_t count = !classifies ? node.integer("targets", 1) : labels ? labels->size() : 0;
    if (node.inputs.size() != 1 || node.outputs.size() != (classifies ? 2U : 1U) || w.empty() ||
        count < (classifies ? 2 : 1) || std::ssize(w) % count != 0 ||
        (!b.empty() && std::ssize(b) != count)) {
      return false;
    }
    // scikit-learn has one row for two classes, and its converter adds the negative of that.
    const bool hasOneRow = classifies && count == 2 && isMirrored(w) && isMirrored(b);
    const bool isLogistic = hasOneRow && transform == "LOGISTIC";
    const bool isDistribution = isLogistic || (classifies && transform == "SOFTMAX");
    const bool isOneVsRest = classifies && !hasOneRow && transform == "LOGISTIC";
    if (!isDistribution && !isOneVsRest && transform != "NONE") return false;

    stem_ = node.label();
    const int64_t width = std::ssize(w) / count, skipped = hasOneRow ? 1 : 0,
                  rows = count - skipped;
    const Ints sizes = {-1, width};
    std::string y = add("Cast", node.inputs, {attributeOf("to", int64_t{1})});
    y = add("Reshape", {y, literal({sizes.data(), {2}})});
    y = add(
        "MatMul",
        {y, add("Transpose", {weight("coefficients", w.data() + skipped * width, {rows, width})})});
    if (!b.empty()) y = add("Add", {y, weight("intercepts", b.data() + skipped, {rows})});
    if (hasOneRow) {
      // The sigmoids of -s and s are the softmax of -s / 2 and s / 2.
      const float side = isLogistic ? 0.5F : 1.0F;
      const std::vector<float> sides = {-side, side};
      y = add("Mul", {y, literal({sides.data(), {2}})});
    }
    const char* last = isOneVsRest ? "Sigmoid" : "Identity";
    add(isDistribution ? "Softmax" : last, {y}, {}, node.outputs.back());
    if (isOneVsRest) logits_[node.outputs.back()] = y;
    if (isDistribution) distributions_.insert(node.outputs.back());
    if (!classifies || !labels) return true;
    const std::string best =
        add("ArgMax", {y}, {attributeOf("axis", int64_t{1}), attributeOf("keepdims", int64_t{0})});
    add("Gather", {add("Constant", {}, {attributeOf("value", *labels)}), best}, {},
        node.outputs[0]);
    return true;
  }

  const File& file_;
  GraphEditor editor_;
  std::string stem_;  ///< of new names
  std::vector<Message> nodes_;
  Tensors weights_;
  std::set<std::string> distributions_;
  std::map<std::string, std::string> logits_;  ///< under the sigmoids of one class against the rest
};

}  // namespace

std::shared_ptr<const File> withLinearModelsSpelledOut(const File& file) {
  constexpr int64_t kFirstWithBroadcasting = 7, kPlainOpset = 13;
  const std::vector<NodeProto>& nodes = file.graph().nodes;
  if (std::ranges::none_of(nodes, isLinearModel)) return nullptr;
  Opsets opsets = file.opsets();
  if (opsets[""] >= kFirstWithBroadcasting) return LinearSpeller(file).spelledOut();
  if (std::ranges::any_of(nodes, [](const NodeProto& node) { return node.domain.empty(); }))
    return nullptr;
  opsets[""] = kPlainOpset;
  const File newer(withGraph(file.message(), file.message().child(ModelField::graph), opsets));
  return LinearSpeller(newer).spelledOut();
}

}  // namespace regrad::onnx
