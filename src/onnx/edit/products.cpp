#include "onnx/edit/products.hpp"

#include "base/dtype.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/fields.hpp"

namespace regrad::onnx {
namespace {

/// An initializer as a node sees it, through any copies, casts, reshapes and quantisations, and
/// then any transposes of a matrix.
struct WeightView {
  const TensorProto* tensor;
  DType dtype;
  Ints shape;  ///< before the transposes
  bool isTransposed = false;
  bool isQuantised = false;
  bool isPlain = true;
};

bool passesOn(const NodeProto& node) {
  return !node.inputs.empty() && isOneOf(node, {"Identity", "Cast", "Transpose", "Reshape",
                                                "Flatten", "QuantizeLinear", "DequantizeLinear"});
}

std::optional<WeightView> viewOf(const File& file, std::string_view name) {
  std::vector<const NodeProto*> steps;
  for (const NodeProto* node = file.producer(name); node && passesOn(*node);
       node = file.producer(name)) {
    steps.push_back(node);
    name = node->inputs[0];
  }
  const TensorProto* tensor = file.findInitializer(name);
  if (!tensor || !tensor->dtype()) return {};
  WeightView view{tensor, *tensor->dtype(), tensor->shape()};
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const NodeProto& node = **step;
    if (node.op == "Cast") view.dtype = dtypeFromCode(node.integer("to", 0)).value_or(view.dtype);
    if (node.op == "Transpose") {
      if (view.shape.size() != 2) return {};
      const AttributeProto* perm = node.attribute("perm");
      view.isTransposed ^= !perm || perm->integers != Ints{0, 1};
    } else if (isOneOf(node, {"Reshape", "Flatten"})) {
      const std::optional<Ints> shape = reshapedBy(file, node, view.shape);
      if (!shape || view.isTransposed) return {};
      view.shape = *shape;
      view.isPlain = false;
    } else if (node.op.ends_with("uantizeLinear")) {
      const TensorProto* scale =
          node.inputs.size() > 1 ? storedValue(file, node.inputs[1]) : nullptr;
      if (scale == nullptr || !scale->dtype()) return {};
      view.dtype = dtypeFromCode(node.integer("output_dtype", 0)).value_or(*scale->dtype());
      view.isQuantised = true;
      view.isPlain = false;
    }
  }
  return view;
}

/// The node that multiplies, where `node` gives a product its floating result. That of a
/// MatMulInteger is cast and then scaled.
const NodeProto* productUnder(const File& file, const NodeProto& node) {
  if (!node.is("Mul") || node.inputs.size() != 2) return &node;
  const NodeProto* scales = file.producer(node.inputs[1]);
  if (scales == nullptr || !scales->is("Mul")) return &node;
  const NodeProto* cast = file.producer(node.inputs[0]);
  if (cast == nullptr || !cast->is("Cast") || cast->inputs.empty()) return &node;
  const NodeProto* product = file.producer(cast->inputs[0]);
  return product != nullptr && product->is("MatMulInteger") ? product : &node;
}

/// What a layer multiplies by its weight: before any dynamic quantisation, or else as codes. It is
/// empty where the graph does not say what the codes stand for.
QuantisedOperand inputOf(const File& file, const NodeProto& product) {
  const NodeProto* maker = file.producer(product.inputs[0]);
  if (product.op.starts_with("MatMulInteger") && maker != nullptr &&
      maker->is("DynamicQuantizeLinear") && !maker->inputs.empty()) {
    return {maker->inputs[0], "", ""};
  }
  const auto operands = quantisedOperands(product);
  if (!operands) return {product.is("MatMulInteger") ? "" : product.inputs[0], "", ""};
  const TensorProto* scale = storedValue(file, operands->first.scale);
  const bool isOneFloat = scale == nullptr || (regrad::product(scale->shape()) == 1 &&
                                               scale->dtype() == DType::float32);
  return isOneFloat ? operands->first : QuantisedOperand();
}

/// For an equation such as "abc,cd->abd": whether it reads its matrix as [out, in].
std::optional<bool> einsumTransposes(const NodeProto& node) {
  const AttributeProto* attribute = node.attribute("equation");
  if (attribute == nullptr || attribute->strings.empty()) return {};
  std::string equation = attribute->strings[0];
  std::erase(equation, ' ');
  const size_t comma = equation.find(',');
  if (comma == std::string::npos || comma == 0) return {};
  const std::string rows = equation.substr(0, comma - 1);
  const char in = equation[comma - 1], out = equation.back();
  if (in == out || rows.find_first_of({in, out}) != std::string::npos) return {};
  for (const bool transposes : {false, true}) {
    const std::string matrix = transposes ? std::string{out, in} : std::string{in, out};
    if (equation == fmt::format("{}{},{}->{}{}", rows, in, matrix, rows, out)) return transposes;
  }
  return {};
}

bool multipliesBytes(const NodeProto& node) {
  return isOneOf(node, {"MatMulInteger", "DynamicQuantizeMatMul"}) || quantisedOperands(node);
}

/// Whether it reads its weight as [out, in]; absent unless it is a product of rows by a matrix.
std::optional<bool> readsTransposed(const NodeProto& node) {
  if (node.is("Einsum")) return einsumTransposes(node);
  const bool takesRows = node.integer("transA", 0) + node.integer("transBatchA", 0) == 0;
  if (isOneOf(node, {"MatMul", "Gemm", "FusedGemm", "GemmFastGelu"}) || multipliesBytes(node) ||
      node.qualifiedOp() == "com.microsoft.Attention" ||
      (isOneOf(node, {"FusedMatMul", "TransposeMatMul"}) && takesRows)) {
    return node.integer("transB", 0) != 0;
  }
  return {};
}

}  // namespace

std::optional<std::pair<QuantisedOperand, QuantisedOperand>> quantisedOperands(
    const NodeProto& node) {
  const auto at = [&](size_t codes, size_t scale, size_t zero) {
    const auto input = [&](size_t i) { return i < node.inputs.size() ? node.inputs[i] : ""; };
    return QuantisedOperand{input(codes), input(scale), input(zero)};
  };
  if (isOneOf(node, {"QLinearMatMul", "QGemm"})) return {{at(0, 1, 2), at(3, 4, 5)}};
  if (node.op == "MatMulIntegerToFloat") return {{at(0, 2, 4), at(1, 3, 5)}};
  if (node.op == "QAttention") return {{at(0, 3, 6), at(1, 4, 7)}};
  return {};
}

std::optional<Product> productEndedBy(const File& file, const NodeProto& last) {
  const NodeProto& node = *productUnder(file, last);
  if (last.is("MatMulInteger") || node.inputs.size() < 2 || node.outputs.empty()) return {};
  const auto operands = quantisedOperands(node);
  std::optional<WeightView> view = viewOf(file, operands ? operands->second.codes : node.inputs[1]);
  const bool isWeightFirst = !view && node.is("MatMul");
  if (isWeightFirst) view = viewOf(file, node.inputs[0]);
  const QuantisedOperand input =
      isWeightFirst ? QuantisedOperand{node.inputs[1], "", ""} : inputOf(file, node);
  if (!view || input.codes.empty()) return {};
  const Ints& shape = view->shape;
  Adapter layer{.weight = view->tensor->name(),
                .dtype = view->dtype,
                .isMergeable = isFloat(*view->tensor->dtype()) && !view->isQuantised,
                .isPlain = view->isPlain && !isWeightFirst &&
                           isOneOf(node, {"MatMul", "Gemm", "MatMulNBits", "Conv"})};
  if (multipliesBytes(node)) {
    if (view->dtype != DType::int8 && view->dtype != DType::uint8) return {};
    layer.dtype = DType::float32;
  }
  const std::optional<bool> transposes = isWeightFirst ? true : readsTransposed(node);
  if (isOneOf(node, {"MatMulNBits", "MatMulBnb4"}) && node.inputs.size() > 2) {
    const std::optional<WeightView> scales = viewOf(file, node.inputs[2]);
    if (scales) layer.dtype = scales->dtype;
    if (node.integer("transB", 1) == 0) return {};
    layer.inputs = node.integer("K", 0);
    layer.outputs = node.integer("N", 0);
  } else if (transposes && shape.size() == 2) {
    layer.isTransposed = view->isTransposed == *transposes;
    layer.inputs = shape[layer.isTransposed ? 0 : 1];
    layer.outputs = shape[layer.isTransposed ? 1 : 0];
  } else if (node.is("Conv") && shape.size() > 2 && node.integer("group", 1) == 1) {
    layer.inputs = shape[1];
    layer.outputs = shape[0];
    layer.taps.assign(shape.begin() + 2, shape.end());
  }
  if (!isFloat(layer.dtype) || layer.inputs <= 0 || layer.outputs <= 0) return {};
  return Product{layer, input, isWeightFirst};
}

Message editLayers(
    const File& file,
    FunctionRef<std::vector<Message>(Message&, const NodeProto&, const Product&)> edit) {
  return editAll(file.message(), Kind::graph, [&](Message& graph) {
    std::vector<Message> nodes = graph.children(GraphField::node);
    graph.remove(GraphField::node);
    for (Message& message : nodes) {
      const NodeProto node = readNode(message, file.opsets());
      const std::optional<Product> layer = productEndedBy(file, node);
      const std::vector<Message> instead =
          layer ? edit(message, node, *layer) : std::vector<Message>();
      if (instead.empty()) graph.add(GraphField::node, std::move(message));
      for (const Message& added : instead) graph.add(GraphField::node, added);
    }
    return true;
  });
}

double factorOf(const NodeProto& node, std::string_view name) {
  const AttributeProto* attribute = node.attribute(name);
  return attribute != nullptr && !attribute->reals.empty() ? attribute->reals[0] : 1;
}

const TensorProto* weightUnder(const File& file, std::string_view tensor) {
  const std::optional<WeightView> view = viewOf(file, tensor);
  return view ? view->tensor : nullptr;
}

bool passesWeightOn(const File& file, const NodeProto& node) {
  return passesOn(node) && !node.outputs.empty() && viewOf(file, node.outputs[0]);
}

}  // namespace regrad::onnx
