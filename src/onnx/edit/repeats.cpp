#include "onnx/edit/repeats.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "onnx/edit/export_record.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

/// The tensor without the leading axes along which it repeats, which keep a size of 1.
Tensor withoutRepeats(const Tensor& tensor) {
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  Ints shape = tensor.shape();
  // Values that are all alike show nothing, but the first axis is that of the samples.
  const size_t axes = isUniform(tensor) ? 1 : shape.size() - 1;
  for (size_t axis = 0, size = tensor.nbytes(); axis < axes; ++axis) {
    const size_t part = size / shape[axis];
    if (std::memcmp(bytes, bytes + part, size - part) != 0) break;
    shape[axis] = 1;
    size = part;
  }
  return Tensor::copy_of(TensorView(tensor.dtype(), bytes, shape));
}

}  // namespace

std::shared_ptr<const File> withRepeatsExpanded(const File& file) {
  const ExportRecord record(file);
  if (!record.exists()) return nullptr;
  GraphEditor editor(file);
  std::set<std::string> weights;
  for (const TensorProto& tensor : file.graph().initializers) {
    // A folded tensor has the name of the call that made it.
    const std::string& name = tensor.name();
    const ExportRecord::Source source = record.of(name);
    if (!(name.starts_with("expand") || name.starts_with("repeat") ||
          name.starts_with("embedding")) ||
        !record.isFolded(name) || source.kind != ExportRecord::Source::parameter ||
        !isFloat(tensor.dtype().value_or(DType::string)) || tensor.shape().size() < 2 ||
        product(tensor.shape()) == 0) {
      continue;
    }
    const Tensor once = withoutRepeats(tensor.decode());
    if (once.shape() == tensor.shape() || defaultWeights(file, {name}).empty()) continue;
    const std::string weight = editor.freshName(source.name),
                      shape = editor.freshName(name + ".shape");
    const Ints& sizes = tensor.shape();
    editor.remove(name);
    editor.setTensors(
        {{weight, once}, {shape, Tensor::copy_of({sizes.data(), {std::ssize(sizes)}})}});
    editor.prependNode(nodeMessage({.op = "Expand", .inputs = {weight, shape}, .outputs = {name}}));
    weights.insert(weight);
  }
  if (weights.empty()) return nullptr;
  editor.annotate(weights, kDeclaredWeight);
  return std::make_shared<const File>(editor.model());
}

}  // namespace regrad::onnx
