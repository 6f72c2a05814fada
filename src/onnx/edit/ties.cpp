#include "onnx/edit/ties.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/lifting.hpp"

namespace regrad::onnx {
namespace {

Ints reversed(const Ints& shape) { return {shape.rbegin(), shape.rend()}; }

/// The elements as bytes. Decoding would copy those that are not aligned, and they may be many.
Bytes elementsOf(const File& file, const TensorProto& tensor) {
  for (const Message& stored :
       file.message().child(ModelField::graph).children(GraphField::initializer)) {
    if (stored.text(TensorField::name) != tensor.name()) continue;
    if (Bytes raw = stored.bytes(TensorField::rawData); !raw.span.empty()) return raw;
  }
  const auto values = std::make_shared<const Tensor>(tensor.decode());
  return {{static_cast<const std::byte*>(values->data()), values->nbytes()}, values};
}

/// Whether matrix `b` is a copy of `a`, or of its transpose. A spread of elements decides, so that
/// opening a model reads little; and they must differ among themselves, or any copy would do.
bool isCopy(const File& file, const TensorProto& a, const TensorProto& b, bool transposed) {
  constexpr int64_t kSamples = 256, kPrime = 2654435761;
  const Ints& shape = a.shape();
  if (shape.size() != 2 || a.dtype() != b.dtype() || !isFloat(a.dtype().value_or(DType::string)) ||
      b.shape() != (transposed ? reversed(shape) : shape)) {
    return false;
  }
  const Bytes first = elementsOf(file, a), second = elementsOf(file, b);
  const auto at = [width = bytesOf(*a.dtype())](const Bytes& bytes, int64_t i) {
    return asChars(bytes).substr(i * width, width);
  };
  bool varies = false;
  for (int64_t k = 0, count = product(shape); k < std::min(kSamples, count); ++k) {
    const int64_t i = k * kPrime % count, mirrored = i % shape[1] * shape[0] + i / shape[1];
    if (at(first, i) != at(second, transposed ? mirrored : i)) return false;
    varies |= at(first, i) != at(first, 0);
  }
  return varies;
}

void warnOfSplits(const File& file, const Uses& uses, Names& warnings) {
  std::vector<const TensorProto*> embeddings, projections;
  for (const TensorProto& tensor : file.graph().initializers) {
    if (tensor.shape().size() != 2) continue;
    const auto anyUse = [&](auto holds) {
      return std::ranges::any_of(uses.of(tensor.name()), holds);
    };
    if (anyUse([](const Use& use) { return use.node->is("Gather") && use.input == 0; })) {
      embeddings.push_back(&tensor);
    } else if (anyUse([](const Use& use) {
                 return isWeightOperand(*use.node, use.input) || use.node->is("Transpose");
               })) {
      projections.push_back(&tensor);
    }
  }
  for (const TensorProto* a : embeddings) {
    for (const TensorProto* b : projections) {
      const bool transposed = isCopy(file, *a, *b, true);
      if (!transposed && !isCopy(file, *a, *b, false)) continue;
      warnings.push_back(fmt::format(
          "'{1}' is a {2}copy of the embedding '{0}'. They were probably tied before the export, "
          "and will now train apart; tie('{0}', '{1}') or --tie ties them again",
          a->name(), b->name(), transposed ? "transposed " : ""));
    }
  }
}

/// A weight that is read under several names, or a fresh bias or scale that several nodes read.
void warnOfMerges(const File& file, const Uses& uses, Names& warnings) {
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
  if (merged.empty()) return;
  const Names weights = defaultWeights(file, merged);
  if (weights.empty()) return;
  warnings.push_back(fmt::format(
      "the exporter may have merged weights that had equal values into {}. Each will train as one "
      "weight; untie('{}') or --untie gives each layer its own again",
      quotedList(weights, 6), weights[0]));
}

}  // namespace

Names weightWarnings(const File& file) {
  const Uses uses(file);
  Names warnings;
  warnOfSplits(file, uses, warnings);
  warnOfMerges(file, uses, warnings);
  return warnings;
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
  const bool transposes = kept.shape() != dropped.shape() || (isCopy(file, first, second, true) &&
                                                              !isCopy(file, first, second, false));

  // An Identity would read as a merge, and be split again.
  const Ints order = transposes ? Ints{1, 0} : sequence(0, std::ssize(kept.shape()));
  GraphEditor editor(file);
  editor.remove(b);
  editor.prependNode(nodeMessage({.op = "Transpose",
                                  .inputs = {a},
                                  .outputs = {b},
                                  .attributes = {attributeOf("perm", order)}}));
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
  return std::make_shared<const File>(editor.model());
}

}  // namespace regrad::onnx
