#include "onnx/edit/merges.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "onnx/edit/export_record.hpp"
#include "onnx/edit/products.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/lifting.hpp"

namespace regrad::onnx {
namespace {

/// The Identities that reading a file leaves: those of scalars, and of initializers that are
/// inputs.
std::shared_ptr<const File> withAliasesParted(const File& file) {
  const Uses uses(file);
  Tensors copies;
  for (const NodeProto& node : file.graph().nodes) {
    if (!node.is("Identity") || node.inputs.size() != 1 || node.outputs.size() != 1) continue;
    const TensorProto* tensor = file.findInitializer(node.inputs[0]);
    const std::string& alias = node.outputs[0];
    if (tensor != nullptr && isUndeclared(*tensor) && uses.count(tensor->name()) > 1 &&
        std::ranges::count(file.graph().outputs, alias, &ValueInfo::name) == 0) {
      copies[alias] = tensor->decode();
    }
  }
  if (copies.empty()) return nullptr;
  GraphEditor editor(file);
  editor.setTensors(copies);
  return std::make_shared<const File>(editor.model());
}

std::shared_ptr<const File> partedAsRecorded(const File& file, const ExportRecord& record) {
  using Source = ExportRecord::Source;
  const Uses uses(file);
  GraphEditor editor(file);
  Tensors copies;
  std::set<std::string> weights, constants;
  std::vector<GraphEditor::Input> inputs;
  for (const TensorProto& tensor : file.graph().initializers) {
    const std::vector<Use>& all = uses.of(tensor.name());
    if (all.size() < 2 || !isUndeclared(tensor)) continue;
    const std::vector<Source> sources = record.readBy(tensor.name(), all);
    if (std::ranges::count(sources, sources[0]) == std::ssize(sources)) continue;
    std::map<std::string, std::string> names = {{record.of(tensor.name()).name, tensor.name()}};
    for (size_t i = 0; i < all.size(); ++i) {
      std::string& name = names[sources[i].name];
      if (name.empty()) {
        name = editor.freshName(sources[i].name);
        copies[name] = tensor.decode();
        (sources[i].kind == Source::parameter ? weights : constants).insert(name);
      }
      if (name != tensor.name()) inputs.push_back({all[i].node, all[i].input, name});
    }
  }
  if (copies.empty()) return nullptr;
  editor.setInputs(inputs);
  editor.setTensors(copies);
  editor.annotate(weights, kDeclaredWeight);
  editor.annotate(constants, kDeclaredConstant);
  return std::make_shared<const File>(editor.model());
}

/// Tells which uses of a fresh bias or scale were one parameter, where nothing records that. A
/// module that is called twice repeats its matrices, so uses are one where they come equally far
/// after the same matrix.
class EqualVectors {
 public:
  /// The uses of one tensor, by parameter.
  struct Merge {
    const TensorProto* tensor;
    std::vector<std::vector<Use>> parameters;
    bool isInFunction;
  };

  explicit EqualVectors(const File& file) : file_(file), uses_(file) {}

  std::vector<Merge> merges() {
    // A file without an exporter was written as it is meant.
    const std::string exporter = exporterOf(file_);
    if (exporter.empty() || exporter == "regrad") return {};
    std::vector<Merge> found;
    for (const TensorProto& tensor : file_.graph().initializers) {
      std::vector<Use> uses = uses_.of(tensor.name());
      std::erase_if(uses, [](const Use& use) { return use.node->isGradient(); });
      if (uses.size() < 2 || !isUndeclared(tensor) || product(tensor.shape()) < 2 ||
          !std::ranges::all_of(uses, isAffine) || !mayBeFresh(tensor, uses[0])) {
        continue;
      }
      if (stored_.empty()) survey();
      const auto isInlined = [&](const Use& use) { return !stored_.contains(use.node); };
      Merge merge{&tensor, grouped(uses), std::ranges::any_of(uses, isInlined)};
      if (merge.parameters.size() > 1 && !layers_.empty()) found.push_back(std::move(merge));
    }
    if (found.empty()) return {};
    Names names(found.size());
    std::ranges::transform(found, names.begin(), [](const Merge& m) { return m.tensor->name(); });
    names = defaultWeights(file_, names);
    std::erase_if(found,
                  [&](const Merge& m) { return std::ranges::count(names, m.tensor->name()) == 0; });
    return found;
  }

 private:
  /// A node that multiplies by a stored matrix.
  struct Layer {
    const NodeProto* node = nullptr;
    const TensorProto* matrix = nullptr;
  };

  /// The bias of a recurrent layer may start at another value for each gate.
  static bool mayBeFresh(const TensorProto& tensor, const Use& use) {
    return isOneOf(*use.node, {"RNN", "GRU", "LSTM"}) || isUniform(tensor.decode());
  }

  static bool isAffine(const Use& use) {
    const NodeProto& node = *use.node;
    if (isOneOf(node, {"Add", "Sub", "Mul"})) return true;
    if (isOneOf(node, {"RNN", "GRU", "LSTM"})) return use.input == 3;
    return use.input > 0 && !isWeightOperand(node, use.input) &&
           (node.op.ends_with("Normalization") ||
            isOneOf(node, {"Conv", "ConvTranspose", "Gemm", "PRelu"}));
  }

  void survey() {
    for (const Message& node : file_.message().child(ModelField::graph).children(GraphField::node))
      stored_.insert(nodeStoredAs(file_, node));
    for (const NodeProto& node : file_.graph().nodes) {
      Layer last;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const auto before = layers_.find(node.inputs[i]);
        if (before != layers_.end() && std::less<>()(last.node, before->second.node))
          last = before->second;
        const TensorProto* matrix =
            isWeightOperand(node, i) ? weightUnder(file_, node.inputs[i]) : nullptr;
        if (matrix != nullptr) last = {&node, matrix};
      }
      if (last.node == nullptr) continue;
      for (const std::string& output : node.outputs) {
        if (!output.empty()) layers_[output] = last;
      }
    }
  }

  Layer layerBefore(const NodeProto& node) const {
    for (const std::string& output : node.outputs) {
      if (const auto found = layers_.find(output); found != layers_.end()) return found->second;
    }
    return {};
  }

  std::vector<std::vector<Use>> grouped(const std::vector<Use>& uses) const {
    std::map<const NodeProto*, int64_t> counts;
    std::map<std::pair<const TensorProto*, int64_t>, size_t> places;
    std::vector<std::vector<Use>> groups;
    for (const Use& use : uses) {
      const Layer layer = layerBefore(*use.node);
      const auto [place, isNew] =
          places.try_emplace({layer.matrix, counts[layer.node]++}, groups.size());
      if (isNew) groups.emplace_back();
      groups[place->second].push_back(use);
    }
    return groups;
  }

  const File& file_;
  Uses uses_;
  std::set<const NodeProto*> stored_;  ///< the nodes that are no part of a function
  std::unordered_map<std::string_view, Layer> layers_;  ///< the last on the way to each tensor
};

std::shared_ptr<const File> withEqualVectorsParted(const File& file) {
  GraphEditor editor(file);
  Tensors copies;
  std::vector<GraphEditor::Input> inputs;
  for (const auto& [tensor, parameters, isInFunction] : EqualVectors(file).merges()) {
    for (size_t i = 1; i < parameters.size() && !isInFunction; ++i) {
      const std::string name = editor.freshName(tensor->name());
      copies[name] = tensor->decode();
      for (const Use& use : parameters[i]) inputs.push_back({use.node, use.input, name});
    }
  }
  if (copies.empty()) return nullptr;
  editor.setInputs(inputs);
  editor.setTensors(copies);
  return std::make_shared<const File>(editor.model());
}

}  // namespace

std::shared_ptr<const File> withMergesParted(const File& file) {
  if (const ExportRecord record(file); record.exists()) return partedAsRecorded(file, record);
  if (isFromTorchScript(file)) return withAliasesParted(file);
  return withEqualVectorsParted(file);
}

Names weightWarnings(const File& file) {
  if (!file.message().has(ModelField::functions) || isFromTorchScript(file) ||
      ExportRecord(file).exists()) {
    return {};
  }
  Names merged;
  for (const EqualVectors::Merge& merge : EqualVectors(file).merges()) {
    if (merge.isInFunction) merged.push_back(merge.tensor->name());
  }
  if (merged.empty()) return {};
  return {fmt::format(
      "the exporter may have merged weights that had equal values into {}. Functions read them, so "
      "each will train as one weight; inline the model's functions to give each layer its own",
      quotedList(merged, 6))};
}

}  // namespace regrad::onnx
