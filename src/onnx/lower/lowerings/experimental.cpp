#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/elements.hpp"

// Ops that left ONNX with opset 10, and that converters of Caffe, Core ML and Keras models wrote.

namespace regrad::onnx {
namespace {

Value affine(const OnnxNode& node) {
  return node.real("alpha", 1) * node.input(0) + node.real("beta");
}

Value scale(const OnnxNode& node) { return node.real("scale", 1) * node.input(0); }

Value imageScaler(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  if (!node.has("bias")) return scale(node);
  const Value bias = node.graph().constant(listOf(node.reals("bias")));
  return scale(node) + alongAxis(cast(expectShape(bias, {x.dim(1)}, "the bias"), x.dtype()), 1, 4);
}

Value scaledTanh(const OnnxNode& node) {
  return node.real("alpha") * tanh(node.real("beta") * node.input(0));
}

Value parametricSoftplus(const OnnxNode& node) {
  return node.real("alpha") * softplus(node.real("beta") * node.input(0));
}

/// The borders are left, top, right and bottom. A height and a width replace the last two.
Value crop(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  const Ints border = node.ints("border");
  require(border.size() == 4, "border must have 4 numbers, not {}", border.size());
  Shape size = {x.dim(2) - border[1] - border[3], x.dim(3) - border[0] - border[2]};
  if (node.has("scale")) size = shapeOf(node.ints("scale"));
  require(size.size() == 2, "scale must have 2 numbers, not {}", size.size());
  return sliceAxis(sliceAxis(x, 2, border[1], size[0]), 3, border[0], size[1]);
}

Value meanVarianceNorm(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 4, 4);
  const Ints axes = node.flag("across_channels") ? Ints{0, 1, 2, 3} : Ints{0, 2, 3};
  const Value centred = x - mean(x, axes);
  return node.flag("normalize_variance", true) ? centred / sqrt(mean(square(centred), axes))
                                               : centred;
}

constexpr Op kOps[] = {
    {"MeanVarianceNormalization",
     {1, 9},
     meanVarianceNorm,
     "floats",
     "across_channels:int normalize_variance:int"},
    {"Affine", {1, 10}, affine, "floats", "alpha:float beta:float"},
    {"Scale", {1, 10}, scale, "floats", "scale:float"},
    {"ImageScaler", {1, 10}, imageScaler, "floats", "scale:float bias:floats"},
    {"ScaledTanh", {1, 10}, scaledTanh, "floats", "alpha:float! beta:float!"},
    {"ParametricSoftplus", {1, 10}, parametricSoftplus, "floats", "alpha:float! beta:float!"},
    {"Crop", {1, 10}, crop, "floats", "border:ints! scale:ints"},
};

}  // namespace

OpTable experimentalOps() { return kOps; }

}  // namespace regrad::onnx
