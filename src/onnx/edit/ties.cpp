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

/// Finds the initializers that are one parameter.
class TieFinder {
 public:
  TieFinder(const File& file, bool tiesEmbeddings)
      : file_(file),
        record_(file),
        roles_(file),
        uses_(file),
        values_(file),
        tiesEmbeddings_(tiesEmbeddings),
        isTorchScript_(isFromTorchScript(file)) {}

  std::shared_ptr<const File> joined() {
    std::map<int64_t, std::vector<const TensorProto*>> bySize;
    for (const TensorProto& tensor : file_.graph().initializers) {
      if (isUndeclared(tensor)) bySize[product(tensor.shape())].push_back(&tensor);
    }
    std::optional<GraphEditor> editor;
    std::set<std::string> clones;
    for (auto& [size, tensors] : bySize) {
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
    for (const TensorProto& copy : file_.graph().initializers) {
      const TensorProto* embedding = tiesEmbeddings_ ? notedSourceOf(copy) : nullptr;
      if (embedding == nullptr) continue;
      if (!editor) editor.emplace(file_);
      makeView(*editor, *embedding, copy, isTurned(*embedding, copy));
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

  /// The embedding that a part's initializer was a copy of, if it still is. It may have been tied.
  const TensorProto* notedSourceOf(const TensorProto& copy) {
    if (!copy.note().starts_with(kCopyOf)) return nullptr;
    std::string name = copy.note().substr(kCopyOf.size());
    while (const NodeProto* view = file_.producer(name)) {
      if (!onlyRearranges(*view) || view->inputs.empty()) return nullptr;
      name = view->inputs[0];
    }
    const TensorProto* source = file_.findInitializer(name);
    if (source == nullptr || source == &copy) return nullptr;
    return values_.areEqual(*source, copy) || values_.areTransposes(*source, copy) ? source
                                                                                   : nullptr;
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
    return first != second || scopeOf(b) == scopeOf(a) + "_1" ||
           (!a.name.empty() && scopeOf(a) == scopeOf(b) && a.op == b.op && a.name.starts_with('/'));
  }

  bool areClones(const TensorProto& a, const TensorProto& b) {
    return isTorchScript_ && !isEmbedding(a) && values_.areEqual(a, b) && values_.varies(a) &&
           layerOf(b) != nullptr;
  }

  /// Whether TorchScript computed it from a table, once for each layer that takes it as data.
  bool isFoldedInput(const TensorProto& tensor) const {
    return isTorchScript_ && tensor.name().starts_with("onnx::") &&
           roles_.of(tensor) == Roles::Role::matrix;
  }

  bool isTurned(const TensorProto& a, const TensorProto& b) {
    if (!values_.areTransposes(a, b)) return false;
    return a.shape() != b.shape() || !values_.areEqual(a, b) ||
           (!values_.varies(a) && !record_.isFolded(a.name()));
  }

  bool areOne(const TensorProto& a, const TensorProto& b) {
    if (!tiesEmbeddings_ && isEmbedding(a)) return false;
    const auto isCopy = [&] { return values_.areEqual(a, b) || values_.areTransposes(a, b); };
    const ExportRecord::Source first = record_.of(a.name()), second = record_.of(b.name());
    if (first.kind != ExportRecord::Source::unknown &&
        second.kind != ExportRecord::Source::unknown) {
      return first == second && first.kind == ExportRecord::Source::parameter && isCopy() &&
             (values_.varies(a) || (record_.isWhole(a.name()) && record_.isWhole(b.name())));
    }
    const NodeProto *own = layerOf(a), *other = layerOf(b);
    if (own == nullptr && other == nullptr && isFoldedInput(a) && isFoldedInput(b))
      return a.shape() == b.shape() && values_.areEqual(a, b) && values_.varies(a);
    if (other == nullptr || (!isEmbedding(a) && (!isTorchScript_ || own == nullptr))) return false;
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
  bool tiesEmbeddings_, isTorchScript_;
};

}  // namespace

std::shared_ptr<const File> withCopiesTied(const File& file, bool tiesEmbeddings) {
  return TieFinder(file, tiesEmbeddings).joined();
}

std::shared_ptr<const File> tied(const File& file, const std::string& a, const std::string& b) {
  const Tensor kept = file.initializer(a), dropped = file.initializer(b);
  require(a != b, "cannot tie '{}' to itself", a);
  const bool fitsTransposed = kept.shape().size() == 2 && dropped.shape() == reversed(kept.shape());
  require(kept.dtype() == dropped.dtype() && (kept.shape() == dropped.shape() || fitsTransposed),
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
    const bool isAlias = node->is("Identity") && node->outputs.size() == 1;
    const std::string copy = isAlias ? node->outputs[0] : editor.freshName(weight);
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
