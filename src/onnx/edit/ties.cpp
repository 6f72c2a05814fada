#include "onnx/edit/ties.hpp"

#include <algorithm>
#include <cstring>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/edit/export_record.hpp"
#include "onnx/edit/roles.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/lifting.hpp"

namespace regrad::onnx {
namespace {

Ints reversed(const Ints& shape) { return {shape.rbegin(), shape.rend()}; }

/// Whether an exporter may have merged or copied it.
bool isUndeclared(const TensorProto& tensor) {
  return isFloat(tensor.dtype().value_or(DType::string)) && product(tensor.shape()) > 0 &&
         tensor.note() != kDeclaredWeight && tensor.note() != kDeclaredConstant;
}

/// Compares initializers as they are stored. Decoding would copy those that are not aligned.
class StoredValues {
 public:
  explicit StoredValues(const File& file) {
    for (const Message& stored :
         file.message().child(ModelField::graph).children(GraphField::initializer)) {
      bytes_[stored.text(TensorField::name)] = stored.bytes(TensorField::rawData);
    }
  }

  /// Whether they have the same elements in the same order, in any shape.
  bool areEqual(const TensorProto& a, const TensorProto& b) {
    return a.dtype() == b.dtype() && of(a) == of(b);
  }

  bool areTransposes(const TensorProto& a, const TensorProto& b) {
    constexpr int64_t kBand = 64;  // rows, which stay in cache while their columns are read
    if (a.shape().size() != 2 || a.dtype() != b.dtype() || b.shape() != reversed(a.shape()))
      return false;
    const char *first = of(a).data(), *second = of(b).data();
    const int64_t rows = a.shape()[0], columns = a.shape()[1], width = bytesOf(*a.dtype());
    for (int64_t band = 0; band < rows; band += kBand) {
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = band; i < std::min(band + kBand, rows); ++i) {
          const char *x = first + (i * columns + j) * width, *y = second + (j * rows + i) * width;
          for (int64_t k = 0; k < width; ++k) {
            if (x[k] != y[k]) return false;
          }
        }
      }
    }
    return true;
  }

  bool varies(const TensorProto& tensor) {
    const std::string_view all = of(tensor);
    const size_t width = bytesOf(*tensor.dtype());
    return all.substr(width) != all.substr(0, all.size() - width);
  }

 private:
  std::string_view of(const TensorProto& tensor) {
    Bytes& bytes = bytes_[tensor.name()];
    if (bytes.span.empty()) {
      const auto values = std::make_shared<const Tensor>(tensor.decode());
      bytes = {{static_cast<const std::byte*>(values->data()), values->nbytes()}, values};
    }
    return asChars(bytes);
  }

  std::unordered_map<std::string, Bytes> bytes_;
};

/// Replaces `copy` by nodes that make it from `kept`.
void makeView(GraphEditor& editor, const TensorProto& kept, const TensorProto& copy,
              bool transposes) {
  editor.remove(copy.name());
  NodeProto view{.op = "Transpose", .inputs = {kept.name()}, .outputs = {copy.name()}};
  if (transposes || (kept.shape() == copy.shape() && !kept.shape().empty())) {
    // An Identity would read as a merge, and be split again.
    view.attributes = {
        attributeOf("perm", transposes ? Ints{1, 0} : sequence(0, std::ssize(kept.shape())))};
  } else {
    view.op = "Reshape";
    view.inputs.push_back(editor.freshName(copy.name() + ".shape"));
    const Ints& sizes = copy.shape();
    editor.setTensors({{view.inputs[1], Tensor::copy_of({sizes.data(), {std::ssize(sizes)}})}});
  }
  editor.prependNode(nodeMessage(view));
}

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

/// Finds the initializers that are one parameter.
class TieFinder {
 public:
  TieFinder(const File& file, bool ties_embeddings)
      : file_(file),
        record_(file),
        roles_(file),
        uses_(file),
        values_(file),
        ties_embeddings_(ties_embeddings),
        is_torchscript_(isFromTorchScript(file)) {}

  std::shared_ptr<const File> joined() {
    std::map<int64_t, std::vector<const TensorProto*>> by_size;
    for (const TensorProto& tensor : file_.graph().initializers) {
      if (isUndeclared(tensor)) by_size[product(tensor.shape())].push_back(&tensor);
    }
    std::optional<GraphEditor> editor;
    std::set<std::string> clones;
    for (auto& [size, tensors] : by_size) {
      // What has the parameter's own name and shape is kept.
      std::ranges::stable_sort(tensors, {}, [&](const TensorProto* tensor) {
        return std::pair(!isEmbedding(*tensor),
                         record_.isFolded(tensor->name()) || tensor->name().starts_with("onnx::"));
      });
      std::vector<const TensorProto*> kept;
      for (const TensorProto* b : tensors) {
        const auto a =
            std::ranges::find_if(kept, [&](const TensorProto* one) { return areOne(*one, *b); });
        if (a == kept.end()) {
          const auto isModel = [&](const TensorProto* one) { return areClones(*one, *b); };
          if (std::ranges::any_of(kept, isModel)) clones.insert(b->name());
          kept.push_back(b);
          continue;
        }
        if (!editor) editor.emplace(file_);
        makeView(*editor, **a, *b, isTurned(**a, *b));
      }
    }
    if (!editor && clones.empty()) return nullptr;
    if (!editor) editor.emplace(file_);
    // Training their biases alone would leave no sign that they are clones.
    const Names weights = defaultWeights(file_, {clones.begin(), clones.end()});
    editor->annotate({weights.begin(), weights.end()}, kDeclaredWeight);
    return std::make_shared<const File>(editor->model());
  }

 private:
  bool isEmbedding(const TensorProto& tensor) const {
    return tensor.shape().size() == 2 &&
           std::ranges::any_of(roles_.usesOf(tensor.name()), [](const Use& use) {
             return use.node->is("Gather") && use.input == 0;
           });
  }

  /// The first layer whose matrix it is.
  const NodeProto* layerOf(const TensorProto& tensor) const {
    for (const Use& use : roles_.usesOf(tensor.name())) {
      if (isWeightOperand(*use.node, use.input)) return use.node;
    }
    return nullptr;
  }

  const TensorProto* biasOf(const NodeProto& layer) const {
    if (layer.inputs.size() == 3) return file_.findInitializer(layer.inputs[2]);
    if (layer.outputs.empty()) return nullptr;
    for (const auto& [node, input] : uses_.of(layer.outputs[0])) {
      if (node->is("Add") && node->inputs.size() == 2)
        return file_.findInitializer(node->inputs[1 - input]);
    }
    return nullptr;
  }

  /// Equal values that vary come from one parameter, or from a layer that was cloned. A clone has
  /// a bias of its own that is equal too.
  bool shareWeight(const NodeProto& a, const NodeProto& b) {
    const TensorProto *first = biasOf(a), *second = biasOf(b);
    if (first != nullptr && second != nullptr)
      return first == second || !values_.areEqual(*first, *second);
    // The nodes of a module's second call are named as in /fc_1/MatMul.
    const auto scope = [](const NodeProto& node) {
      return node.name.substr(0, node.name.rfind('/'));
    };
    return first != second || scope(b) == scope(a) + "_1" ||
           (!a.name.empty() && scope(a) == scope(b) && a.op == b.op && a.name.starts_with('/'));
  }

  bool areClones(const TensorProto& a, const TensorProto& b) {
    return is_torchscript_ && !isEmbedding(a) && values_.areEqual(a, b) && values_.varies(a) &&
           layerOf(b) != nullptr;
  }

  bool isTurned(const TensorProto& a, const TensorProto& b) {
    if (!values_.areTransposes(a, b)) return false;
    return a.shape() != b.shape() || !values_.areEqual(a, b) ||
           (!values_.varies(a) && !record_.isFolded(a.name()));
  }

  bool areOne(const TensorProto& a, const TensorProto& b) {
    if (!ties_embeddings_ && isEmbedding(a)) return false;
    const auto isCopy = [&] { return values_.areEqual(a, b) || values_.areTransposes(a, b); };
    const ExportRecord::Source first = record_.of(a.name()), second = record_.of(b.name());
    if (first.kind != ExportRecord::Source::unknown &&
        second.kind != ExportRecord::Source::unknown) {
      return first == second && first.kind == ExportRecord::Source::parameter && isCopy() &&
             (values_.varies(a) || (record_.isWhole(a.name()) && record_.isWhole(b.name())));
    }
    const NodeProto *own = layerOf(a), *other = layerOf(b);
    if (other == nullptr || (!isEmbedding(a) && (!is_torchscript_ || own == nullptr))) return false;
    if ((a.shape() != b.shape() && a.shape() != reversed(b.shape())) || !isCopy() ||
        !values_.varies(a))
      return false;
    return isEmbedding(a) ? !isEmbedding(b) : shareWeight(*own, *other);
  }

  const File& file_;
  ExportRecord record_;
  Roles roles_;
  Uses uses_;
  StoredValues values_;
  bool ties_embeddings_, is_torchscript_;
};

}  // namespace

std::shared_ptr<const File> withCopiesTied(const File& file, bool ties_embeddings) {
  return TieFinder(file, ties_embeddings).joined();
}

std::shared_ptr<const File> withMergesParted(const File& file) {
  using Source = ExportRecord::Source;
  const ExportRecord record(file);
  if (!record.exists()) return isFromTorchScript(file) ? withAliasesParted(file) : nullptr;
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

// The doubt is over a weight that is read under several names, or a fresh bias or scale that
// several nodes read. PyTorch's exporters leave none.
Names weightWarnings(const File& file) {
  if (isFromTorchScript(file) || ExportRecord(file).exists()) return {};
  const Uses uses(file);
  Names merged;
  for (const TensorProto& tensor : file.graph().initializers) {
    std::vector<Use> all = uses.of(tensor.name());
    std::erase_if(all, [&](const Use& use) {  // neither is a layer
      return use.node->isGradient() || (use.node->is("Identity") && !use.node->outputs.empty() &&
                                        uses.of(use.node->outputs[0]).empty());
    });
    if (all.size() < 2 || !isFloat(tensor.dtype().value_or(DType::string))) continue;
    const bool has_alias =
        std::ranges::any_of(all, [](const Use& use) { return use.node->is("Identity"); });
    // An exported GroupNorm holds its scale as [C, 1, 1].
    const bool is_vector =
        std::ranges::count_if(tensor.shape(), [](int64_t n) { return n > 1; }) == 1;
    const bool is_shared_vector = is_vector && all.front().node != all.back().node;
    if (has_alias || (is_shared_vector && isUniform(tensor.decode())))
      merged.push_back(tensor.name());
  }
  // Finding the weights reads all their values, which opening a model should not.
  if (merged.empty()) return {};
  const Names weights = defaultWeights(file, merged);
  if (weights.empty()) return {};
  return {fmt::format(
      "the exporter may have merged weights that had equal values into {}. Each will train as one "
      "weight; untie('{}') or --untie gives each layer its own again",
      quotedList(weights, 6), weights[0])};
}

std::shared_ptr<const File> tied(const File& file, const std::string& a, const std::string& b) {
  const Tensor kept = file.initializer(a), dropped = file.initializer(b);
  require(a != b, "cannot tie '{}' to itself", a);
  const bool fits_transposed =
      kept.shape().size() == 2 && dropped.shape() == reversed(kept.shape());
  require(kept.dtype() == dropped.dtype() && (kept.shape() == dropped.shape() || fits_transposed),
          "cannot tie '{}', {} {}, and '{}', {} {}: they must be alike but for a transpose", a,
          dtype_name(kept.dtype()), toString(kept.shape()), b, dtype_name(dropped.dtype()),
          toString(dropped.shape()));
  const TensorProto &first = *file.findInitializer(a), &second = *file.findInitializer(b);
  StoredValues values(file);
  const bool transposes = kept.shape() != dropped.shape() ||
                          (isFloat(kept.dtype()) && values.areTransposes(first, second) &&
                           !values.areEqual(first, second));
  GraphEditor editor(file);
  makeView(editor, first, second, transposes);
  return std::make_shared<const File>(editor.model());
}

std::shared_ptr<const File> untied(const File& file, const std::string& name) {
  std::string weight(file.original(name));
  const NodeProto* maker = file.producer(weight);
  if (maker != nullptr && maker->is("Transpose") && !maker->inputs.empty())
    weight = maker->inputs[0];
  const Tensor value = file.initializer(weight);

  // The weight stays with a node that reads it under its own name, and as it is stored.
  std::vector<Use> uses = Uses(file).of(weight);
  const auto keeper =
      std::ranges::min_element(uses, {}, [](const Use& use) { return onlyRearranges(*use.node); });
  if (keeper != uses.end()) uses.erase(keeper);

  GraphEditor editor(file);
  Tensors copies;
  for (const auto& [node, input] : uses) {
    const bool is_alias = node->is("Identity") && node->outputs.size() == 1;
    const std::string copy = is_alias ? node->outputs[0] : editor.freshName(weight);
    editor.setInput(*node, input, copy);
    copies[copy] = value;
  }
  editor.setTensors(copies);
  // They are equal, and would be taken for copies of one weight.
  if (!defaultWeights(file, {weight}).empty()) {
    std::set<std::string> names = {weight};
    for (const auto& [copy, tensor] : copies) names.insert(copy);
    editor.annotate(names, kDeclaredWeight);
  }
  return std::make_shared<const File>(editor.model());
}

}  // namespace regrad::onnx
