#include <cmath>

#include "onnx/lower/lowerings/ml/scores.hpp"

// Arithmetic on features, which lie along the last axis.

namespace regrad::onnx {
namespace {

/// A number for all features, or one for each.
Value perFeature(std::string_view name, const Tensor& numbers, Value x) {
  const Value list = cast(x.graph().constant(numbers), x.dtype());
  if (numbers.size() == 1) return reshape(list, {});
  requireRank("the input", x, 1);
  return expectShape(list, {x.dim(-1)}, fmt::format("'{}'", name));
}

Value scaler(const OnnxNode& node) {
  Value x = asFeatures(node.input(0));
  if (node.has("offset")) x = x - perFeature("offset", listOf(node.reals("offset")), x);
  if (node.has("scale")) x = x * perFeature("scale", listOf(node.reals("scale")), x);
  return cast(x, DType::float32);
}

Value imputer(const OnnxNode& node) {
  const Value x = node.input(0);
  const std::string_view name =
      isFloat(x.dtype()) ? "imputed_value_floats" : "imputed_value_int64s";
  require(node.has(name), "an input of {} needs '{}'", dtype_name(x.dtype()), name);
  if (!isFloat(x.dtype())) {
    const Value replaced = node.graph().scalar(Dim(node.integer("replaced_value_int64")));
    return select(equal(cast(x, DType::int64), replaced),
                  perFeature(name, listOf(node.ints(name)), x), x);
  }
  const double replaced = node.real("replaced_value_float");
  return select(std::isnan(replaced) ? isNan(x) : equal(x, replaced),
                perFeature(name, listOf(node.reals(name)), x), x);
}

/// A row whose norm is zero stays as it is. "MAX" is the greatest element, with its sign.
Value normalizer(const OnnxNode& node) {
  const Value x = featureRows(node);
  const int p = node.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = p == 0 ? reduceMax(x, {1}) : lpNorm(x, {1}, p);
  return reshape(cast(x / select(equal(norm, 0), 1, norm), DType::float32), node.input(0).shape());
}

Value binarizer(const OnnxNode& node) {
  return cast(asReal(node.input(0)) > node.real("threshold"), node.input(0).dtype());
}

Value arrayFeatureExtractor(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 1);
  return take(x.rank() == 1 ? withRank(x, 2) : x, flattened(node.input(1)), -1);
}

/// Each input's rows are cut, or padded with zeros, to the size that is listed for it.
Value featureVectorizer(const OnnxNode& node) {
  const Ints sizes = node.ints("inputdimensions");
  require(sizes.size() == node.inputs().size(), "it has {} inputdimensions for {} inputs",
          sizes.size(), node.inputs().size());
  Values parts;
  for (const Value input : node.inputs()) {
    const Value rows =
        cast(input.rank() < 2 ? withRank(input, 2) : flatten(input, 1), DType::float32);
    const Dim size = sizes[parts.size()];
    parts.push_back(
        pad(sliceAxis(rows, 1, 0, minDim(rows.dim(1), size)), {0, 0}, {rows.dim(0), size}, {1, 1}));
  }
  return concat(parts, 1);
}

constexpr Op kOps[] = {
    {"ai.onnx.ml.Scaler", 1, scaler, kFeatures, "offset:floats scale:floats"},
    {"ai.onnx.ml.Imputer", 1, imputer, kFeatures,
     "imputed_value_floats:floats imputed_value_int64s:ints replaced_value_float:float "
     "replaced_value_int64:int"},
    {"ai.onnx.ml.Normalizer", 1, normalizer, kFeatures, "norm:string"},
    {"ai.onnx.ml.Binarizer", 1, binarizer, kFeatures, "threshold:float"},
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, arrayFeatureExtractor,
     "T int64 | T: float32 float64 index string"},
    {"ai.onnx.ml.FeatureVectorizer", 1, featureVectorizer, "Any* | Any: float32 float64 index",
     "inputdimensions:ints"},
};

}  // namespace

OpTable featureOps() { return kOps; }

}  // namespace regrad::onnx
