#include <cmath>

#include "onnx/format/compose.hpp"
#include "onnx/lower/lowerings/activations.hpp"
#include "onnx/lower/lowerings/reuse.hpp"

// What ONNX Runtime's optimiser fuses. Each is taken apart again, for our own fusions to work on.

namespace regrad::onnx {
namespace {

Value plusVector(Value x, Value vector, std::string_view what) {
  if (!vector) return x;
  requireRank("the input", x, 1);
  return x + cast(requireShape(what, vector, {x.dim(-1)}), x.dtype());
}

Value biasGelu(const OnnxNode& node) {
  return gelu(plusVector(node.input(0), node.input(1), "the bias"));
}

/// The approximation by tanh, with (1 + tanh u) / 2 = sigmoid(2 u).
Value fastGeluOf(Value given, Value bias) {
  constexpr double kSlope = 2 * kGeluScale;
  const Value x = plusVector(widened(given), bias, "the bias");
  return cast(x * sigmoid(x * (kSlope + kSlope * kGeluCubic * square(x))), given.dtype());
}

Value fastGelu(const OnnxNode& node) { return fastGeluOf(node.input(0), node.input(1)); }

Value gemmFastGelu(const OnnxNode& node) {
  return fastGeluOf(matmul(node.input(0), node.input(1)), node.input(2));
}

Value biasSplitGelu(const OnnxNode& node) {
  const Value x = plusVector(node.input(0), node.input(1), "the bias");
  const Dim half = floorDiv(x.dim(-1), 2);
  return sliceAxis(x, -1, 0, half) * gelu(sliceAxis(x, -1, half, half));
}

Value biasAdd(const OnnxNode& node) {
  const Value x = plusVector(node.input(0), node.input(1), "the bias");
  return x + requireShape("the skip", node.input(2), x.shape());
}

Value quickGelu(const OnnxNode& node) {
  const Value x = node.input(0);
  const double alpha = node.real("alpha", 1.702F);
  return alpha == 1 ? silu(x) : x * sigmoid(alpha * x);
}

Value normalized(Value x, Value gamma, Value beta, double epsilon, bool centre) {
  gamma = requireShape("gamma", gamma, {x.dim(-1)});
  const Value y = normalize(x, epsilon, centre) * widened(gamma);
  return cast(plusVector(y, beta, "beta"), gamma.dtype());
}

template <bool Centre>
Values skipNorm(const OnnxNode& node) {
  const Value x = node.input(0);
  requireRank("the input", x, 2, 3);
  requireBroadcastsTo("the skip", node.input(1), x.shape());
  const double epsilon = node.real("epsilon", 1e-12F);
  const Value total =
      plusVector(widened(x) + widened(node.input(1)), node.input(Centre ? 4 : 3), "the bias");
  const Value average = mean(total, {-1});
  const Value centre = Centre ? average : zerosLike(average);
  return {normalized(total, node.input(2), Centre ? node.input(3) : Value(), epsilon, Centre),
          cast(centre, DType::float32),
          cast(1 / sqrt(mean(square(total - centre), {-1}) + epsilon), DType::float32),
          cast(total, x.dtype())};
}

/// Also SkipGroupNorm, whose skip may be [batch, channels], and whose second result is the sum.
Values groupNorm(const OnnxNode& node) {
  requireRank("the input", node.input(0), 4, 4);
  const bool isLast = node.flag("channels_last", true);
  const auto toFirst = [&](Value x) { return isLast ? channelsFirst(x) : x; };
  const auto back = [&](Value x) {
    return cast(isLast ? channelsLast(x) : x, node.input(0).dtype());
  };
  Value x = toFirst(widened(node.input(0)));
  if (const Value given = node.input(3)) {
    const Value skip = given.rank() == 2 ? unsqueeze(given, {2, 3}) : toFirst(given);
    requireBroadcastsTo("the skip", skip, x.shape());
    x = x + widened(skip);
  }
  if (node.input(4))
    x = x + alongAxis(widened(requireShape("the bias", node.input(4), {x.dim(1)})), 1, 4);
  const Value y = lowerStandard(
      node, "GroupNormalization",
      {x, cast(node.input(1), x.dtype()), cast(node.input(2), x.dtype())},
      kept(node, {"epsilon"}, {attributeOf("num_groups", node.integer("groups"))}))[0];
  return {back(node.flag("activation") ? silu(y) : y), back(x)};
}

Values embedLayerNorm(const OnnxNode& node) {
  const Value ids = node.input(0);
  requireRank("input_ids", ids, 2, 2);
  require(!node.input(1) == !node.input(4),
          "segment_ids and their embedding must be given together");
  const auto embedded = [&](size_t table, Value indices) {
    requireRank("an embedding", node.input(table), 2, 2);
    return widened(take(node.input(table), indices, 0));
  };
  const Value positions = node.input(8) ? node.input(8) : iota(node.graph(), ids.dim(1));
  Value total = embedded(2, ids) + embedded(3, positions);
  if (node.input(1)) total = total + embedded(4, node.input(1));
  const Value mask = requireShape("the mask", node.input(7), ids.shape());
  const Value lengths = mask ? squeeze(sum(cast(equal(mask, 1), DType::int32), {1}), {1})
                             : full(node.graph(), {ids.dim(0)}, 0, DType::int32);
  return {normalized(total, node.input(5), node.input(6), node.real("epsilon", 1e-12F), true),
          lengths, cast(total, node.input(2).dtype())};
}

Value fusedMatMul(const OnnxNode& node) {
  const auto operand = [&](size_t i, std::string_view batch, std::string_view matrix) {
    Value x = node.input(i);
    if (node.flag(batch)) x = moveAxis(x, 0, -2);
    return node.flag(matrix) && x.rank() > 1 ? transposeMatrix(x) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
         node.real("alpha", 1);
}

/// The attribute "activation" applied to `x`. The `given` parameters replace its defaults.
Value activated(const OnnxNode& node, Value x, const std::vector<float>& given) {
  const auto parameter = [&](size_t i, float otherwise) {
    return i < given.size() ? given[i] : otherwise;
  };
  const std::string_view name = node.text("activation");
  if (name.empty()) return x;
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Softplus") return softplus(x);
  if (name == "Softsign") return softsign(x);
  if (name == "HardSwish") return x * hardSigmoid(x, 1.0 / 6, 0.5);
  if (name == "Elu") return elu(x, parameter(0, 1));
  if (name == "Selu") return parameter(1, 1.05070102F) * elu(x, parameter(0, 1.67326319F));
  if (name == "LeakyRelu") return leakyRelu(x, parameter(0, 0.01F));
  if (name == "ThresholdedRelu") return thresholdedRelu(x, parameter(0, 1));
  if (name == "HardSigmoid") return hardSigmoid(x, parameter(0, 0.2F), parameter(1, 0.5F));
  if (name == "Clip") return clamp(x, parameter(0, -HUGE_VALF), parameter(1, HUGE_VALF));
  fail("the activation '{}' is not supported", printable(name));
}

Value fusedGemm(const OnnxNode& node) {
  std::vector<float> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (node.has(name)) parameters.push_back(node.reals(name)[0]);
  }
  return activated(node,
                   lowerAs(node, "Gemm", node.inputs(), {"alpha", "beta", "transA", "transB"}),
                   parameters);
}

Value fusedConv(const OnnxNode& node) {
  const Value y = convLike(node, {node.input(0), node.input(1), node.input(2)});
  const Value residual = requireShape("Z", node.input(3), y.shape());
  return activated(node, residual ? y + residual : y, node.reals("activation_params"));
}

constexpr Op kOps[] = {
    {"com.microsoft.Gelu", 1, biasGelu, "T | T: floats bf16"},
    {"com.microsoft.BiasGelu", 1, biasGelu, "T T | T: floats bf16"},
    {"com.microsoft.FastGelu", 1, fastGelu, "T T? | T: floats bf16"},
    {"com.microsoft.GemmFastGelu", 1, gemmFastGelu, "T T T? | T: floats bf16"},
    {"com.microsoft.BiasSplitGelu", 1, biasSplitGelu, "T T | T: floats bf16"},
    {"com.microsoft.BiasAdd", 1, biasAdd, "T T T | T: floats bf16"},
    {"com.microsoft.GroupNorm", 1, groupNorm, "T M M | T: floats bf16 | M: floats bf16",
     "groups:int! activation:int! epsilon:float channels_last:int"},
    {"com.microsoft.SkipGroupNorm", 1, groupNorm,
     "T M M T T? -> 2 | T: floats bf16 | M: floats bf16",
     "groups:int! activation:int! epsilon:float channels_last:int"},
    {"com.microsoft.QuickGelu", 1, quickGelu, "T | T: floats bf16", "alpha:float"},
    {"com.microsoft.SkipLayerNormalization", 1, skipNorm<true>, "T T T T? T? -> 4 | T: floats bf16",
     "epsilon:float"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, skipNorm<false>,
     "T T T T? -> 4 | T: floats bf16", "epsilon:float"},
    {"com.microsoft.EmbedLayerNormalization", 1, embedLayerNorm,
     "int32 int32? T T T? T T int32? int32? -> 3 | T: floats bf16",
     "epsilon:float mask_index_type:int"},
    {"com.microsoft.FusedMatMul", 1, fusedMatMul, "T T | T: floats bf16",
     "alpha:float transA:int transB:int transBatchA:int transBatchB:int"},
    {"com.microsoft.TransposeMatMul", 1, fusedMatMul, "T T | T: floats bf16",
     "alpha:float transA:int transB:int"},
    {"com.microsoft.FusedGemm", 1, fusedGemm, "T T T? | T: floats",
     "alpha:float beta:float transA:int transB:int activation:string activation_alpha:float "
     "activation_beta:float activation_gamma:float"},
    {"com.microsoft.FusedConv", 1, fusedConv, "T T T? T? | T: floats",
     "auto_pad:string dilations:ints group:int kernel_shape:ints pads:ints strides:ints "
     "activation:string activation_params:floats"},
};

}  // namespace

OpTable microsoftFusedOps() { return kOps; }

}  // namespace regrad::onnx
