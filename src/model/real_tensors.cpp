#include "model/real_tensors.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/lower/infer.hpp"

namespace regrad {
namespace {

/// The least and the greatest positive number.
std::pair<double, double> positiveRangeOf(DType dtype) {
  switch (dtype) {
    case DType::float16: return {0x1p-24, 65504};
    case DType::bfloat16: return {0x1p-133, 0x1.fep127};
    case DType::float32: return {0x1p-149, std::numeric_limits<float>::max()};
    default: return {0, HUGE_VAL};
  }
}

bool givesNoReal(const onnx::NodeProto& node, size_t i) {
  if (i > 0 && isAmong(node, {"TopK", "MaxPool", "Dropout", "Unique"})) return true;
  if (node.op.starts_with("QLinear")) return true;
  if (node.is("DynamicQuantizeLinear")) return i != 1;
  if (node.op.ends_with("Classifier")) return i == 0;
  return isAmong(
      node, {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less",
             "LessOrEqual", "Multinomial", "NonMaxSuppression", "NonZero", "OptionalHasElement",
             "QuantizeLinear", "SequenceLength", "Shape", "Size", "ZipMap"});
}

bool givesFloat32ByDefault(const onnx::NodeProto& node) {
  return node.op.ends_with("Window") || node.op.ends_with("Classifier") ||
         node.op.ends_with("Regressor") ||
         isAmong(node, {"ConstantOfShape", "RandomNormal", "RandomUniform", "SequenceEmpty",
                        "MelWeightMatrix", "TfIdfVectorizer", "OneHotEncoder", "Scaler",
                        "Normalizer", "FeatureVectorizer"});
}

}  // namespace

bool isAmong(const onnx::NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

Tensor roundedTo(DType dtype, const Tensor& tensor, const std::string& name, bool isWeight) {
  constexpr double kHuge = 1e9;
  const auto [least, greatest] = positiveRangeOf(dtype);
  Tensor result(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    auto x = elementOf<double>(tensor, i);
    if (std::isfinite(x) && std::abs(x) > greatest) {
      require(!isWeight && std::abs(x) >= kHuge, "'{}' holds {}, which is beyond the range of {}",
              name, x, dtype_name(dtype));
      x = std::copysign(greatest, x);
    }
    if (!isWeight && tensor.size() == 1 && x != 0 && std::abs(x) < least)
      x = std::copysign(least, x);
    storeElement(dtype, result.mutable_data(), i, x);
  }
  return result;
}

onnx::Message retyped(onnx::Message type, DType to, bool isContained) {
  type.editChildren(
      onnx::TypeField::tensor, [&](onnx::Message tensor) -> std::optional<onnx::Message> {
        const std::optional<DType> old =
            dtypeFromCode(tensor.integer(onnx::TensorTypeField::dtype));
        if (!old || !isFloat(*old)) return std::nullopt;
        require(!isContained || to != DType::bfloat16, "ONNX has no sequences of bfloat16");
        return tensor.set(onnx::TensorTypeField::dtype, static_cast<int64_t>(to));
      });
  for (const int field : {onnx::TypeField::sequence, onnx::TypeField::optional}) {
    type.editChildren(field, [&](onnx::Message container) {
      const onnx::Message member = container.child(onnx::ContainerField::member);
      return container.set(onnx::ContainerField::member, retyped(member, to, true));
    });
  }
  return type;
}

// Lowering tells the types of the main graph. It keeps none of a subgraph, and may need a feed, so
// the rest follows from the rule that a result is like the first input, and its exceptions.
RealTensors::RealTensors(const onnx::File& file) {
  for (const TensorInfo& info : onnx::computedTensors(file, file.tensorNames())) {
    if (info.has_rank && info.kind == TensorView::Kind::tensor) add(info.name, info.dtype);
  }
  addGraph(file.graph());
}

RealTensors RealTensors::within(const onnx::NodeProto& node, const onnx::GraphProto& body) const {
  RealTensors inner = *this;
  std::set<std::string> own;
  onnx::collectNames(body, own);
  for (const std::string& name : own) inner.types_.erase(name);
  // The last inputs of a body are the last of its node, as its last outputs are.
  for (size_t back = 1; back <= std::min(node.inputs.size(), body.inputs.size()); ++back) {
    const onnx::ValueInfo& input = body.inputs[body.inputs.size() - back];
    if (!input.hasType) inner.add(input.name, typeOf(node.inputs[node.inputs.size() - back]));
  }
  inner.addGraph(body);
  return inner;
}

std::optional<DType> RealTensors::typeOf(const std::string& name) const {
  const auto found = types_.find(name);
  return found == types_.end() ? std::nullopt : found->second;
}

void RealTensors::add(const std::string& name, std::optional<DType> dtype) {
  if (!name.empty()) types_.emplace(name, dtype && isFloat(*dtype) ? dtype : std::nullopt);
}

void RealTensors::addGraph(const onnx::GraphProto& graph) {
  for (const onnx::TensorProto& tensor : graph.initializers) add(tensor.name(), tensor.dtype());
  for (const auto* declared : {&graph.inputs, &graph.outputs}) {
    for (const onnx::ValueInfo& info : *declared) {
      if (info.hasType && info.kind != TensorView::Kind::map) add(info.name, info.dtype);
    }
  }
  for (const onnx::NodeProto& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!types_.contains(node.outputs[i])) add(node.outputs[i], resultOf(node, i));
    }
  }
}

std::optional<DType> RealTensors::resultOf(const onnx::NodeProto& node, size_t i) const {
  if (givesNoReal(node, i)) return std::nullopt;
  for (const onnx::AttributeProto& attribute : node.attributes) {
    if (attribute.name == "value" && attribute.tensor) return attribute.tensor->dtype();
    if (attribute.name.starts_with("value_float")) return DType::float32;
    if (std::ranges::count(kResultTypes, attribute.name) > 0 && node.integer(attribute.name, 0) > 0)
      return dtypeFromCode(node.integer(attribute.name, 0));
    if (!attribute.graphs.empty() && attribute.graphs[0].outputs.size() >= node.outputs.size()) {
      const onnx::GraphProto& body = attribute.graphs[0];
      return within(node, body).typeOf(body.outputs.rbegin()[node.outputs.size() - 1 - i].name);
    }
  }
  if (givesFloat32ByDefault(node)) return DType::float32;
  const size_t like = isAmong(node, {"OneHot", "MatMulIntegerToFloat", "QAttention"}) ? 2
                      : isAmong(node, {"Where", "CastLike", "DequantizeLinear"})      ? 1
                                                                                      : 0;
  return like < node.inputs.size() ? typeOf(node.inputs[like]) : std::nullopt;
}

}  // namespace regrad
