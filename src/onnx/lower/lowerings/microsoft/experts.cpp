#include <cmath>
#include <numeric>

#include "onnx/lower/lowerings/activations.hpp"
#include "ops/routed.hpp"

// Mixtures of experts. Each token makes a row for each expert that it chooses.

namespace regrad::onnx {
namespace {

/// Both are [tokens, k].
struct Choice {
  Value experts, shares;
};

/// Phi-3.5's router: each of the best two shares a softmax with the lesser ones that come near it.
Value sparseMixerShares(Value logits, Value experts) {
  constexpr double kTwiceTheJitter = 0.02;
  Values shares;
  Value rest = logits;
  for (int64_t i = 0; i < 2; ++i) {
    const Value expert = sliceAxis(experts, 1, i, 1), best = gather(logits, expert, 1);
    const Value isFar = best - logits > kTwiceTheJitter * maximum(abs(logits), best);
    shares.push_back(gather(softmax(select(isFar, -HUGE_VAL, rest), 1), expert, 1));
    rest = select(equal(iota(logits.graph(), logits.dim(1), 1, 2), expert), -HUGE_VAL, rest);
  }
  return concat(shares, 1);
}

/// The shares are a softmax of the router's logits, unless `weights` gives them.
Choice choose(const OnnxNode& node, Value weights, bool normalizes) {
  const Value logits = widened(node.input(1));
  const int64_t k = node.integer("k", 1);
  require(k >= 1 && ifLess(logits.dim(1), k, 0, 1) != 0, "k is {}, for router_probs of {}", k,
          toString(logits.shape()));
  const Value experts = argSort(logits, 1, true, k);
  if (weights) {
    const Value shares =
        gather(widened(requireShape("router_weights", weights, logits.shape())), experts, 1);
    const Value total = sum(shares, {1});
    return {experts, normalizes ? shares / select(equal(total, 0), 1, total) : shares};
  }
  if (node.flag("use_sparse_mixer")) {
    require(k == 2, "use_sparse_mixer needs a k of 2, not {}", k);
    return {experts, sparseMixerShares(logits, experts)};
  }
  return {experts, normalizes ? softmax(gather(logits, experts, 1), 1)
                              : gather(softmax(logits, 1), experts, 1)};
}

enum class Activation { relu, gelu, silu, identity, relu2, swiglu, geglu };

Activation activationOf(const OnnxNode& node) {
  return Activation{node.choice("activation_type",
                                {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"})};
}

/// `up` is the third layer's result, if there is one. Otherwise a gated unit finds it in `x`.
Value activated(const OnnxNode& node, Value x, Value up) {
  const Activation activation = activationOf(node);
  if (activation >= Activation::swiglu && !up) {
    const Dim half = floorDiv(x.dim(1), 2);
    const int64_t step = node.integer("swiglu_fusion") == 2 ? 1 : 2;
    up = sliceAxis(x, 1, step == 2 ? 1 : half, half, step);
    x = sliceAxis(x, 1, 0, half, step);
  }
  switch (activation) {
    case Activation::relu: x = relu(x); break;
    case Activation::relu2: x = square(relu(x)); break;
    case Activation::silu: x = silu(x); break;
    case Activation::identity: break;
    case Activation::gelu:
    case Activation::geglu: x = tanhGelu(x); break;
    case Activation::swiglu: {
      const double limit = node.real("swiglu_limit", HUGE_VALF);
      const bool limitsLast = node.flag("swiglu_limit_after_activation");
      if (!limitsLast) x = clamp(x, -HUGE_VAL, limit);
      x = x * sigmoid(node.real("activation_alpha", 1) * x);
      if (limitsLast) x = clamp(x, -HUGE_VAL, limit);
      up = clamp(up, -limit, limit) + node.real("activation_beta");
    }
  }
  return up ? x * up : x;
}

/// Layer `i` of three, without its bias, of the rows `x`, for the `experts` of the rows.
using Product = FunctionRef<Value(size_t i, Value x, Value experts)>;

/// The inputs of a layer are `stride` apart, and the last of them is its bias.
Value mixture(const OnnxNode& node, size_t stride, const Choice& choice, Product product) {
  const Value input = node.input(0);
  requireRank("the input", input, 2, 3);
  const Value tokens = flatten(widened(input), input.rank() - 1);
  const Shape pairs = {tokens.dim(0), choice.experts.dim(1)};
  const Value rows = flatten(broadcast(unsqueeze(tokens, {1}), joined(pairs, {tokens.dim(1)})), 2);
  const Value experts =
      reshape(expectShape(choice.experts, pairs, "the choice of experts"), {rows.dim(0)});
  const auto layer = [&](size_t i, Value x) {
    const Value y = product(i, x, experts), bias = node.input(1 + stride * (i + 1));
    if (!bias) return y;
    const Shape shape = {node.input(1).dim(1), y.dim(1)};
    return y + take(widened(expectShape(bias, shape, "a bias")), experts, 0);
  };
  const Value up = node.input(2 + stride * 2) ? layer(2, rows) : Value();
  const Value y =
      reshape(layer(1, activated(node, layer(0, rows), up)), joined(pairs, {tokens.dim(1)}));
  return cast(reshape(sum(y * unsqueeze(choice.shares, {2}), {1}), input.shape()), input.dtype());
}

/// `w` as [experts, outputs, depth]. Early files declare its last two axes the other way round,
/// over the same numbers.
Value stackOf(const OnnxNode& node, Value w, Dim depth) {
  requireRank("the weights", w, 3, 3);
  w = requireShape("the weights", w, {node.input(1).dim(1), w.dim(1), w.dim(2)});
  return reshape(w, {w.dim(0), quotient({w.dim(1), w.dim(2)}, {depth}), depth});
}

Value floatMixture(const OnnxNode& node) {
  requireRank("router_probs", node.input(1), 2, 2);
  const Choice choice = choose(node, {}, node.flag("normalize_routing_weights"));
  return mixture(node, 2, choice, [&](size_t i, Value x, Value experts) {
    return routedMatmul(x, experts, widened(stackOf(node, node.input(2 + 2 * i), x.dim(1))), true);
  });
}

/// The matrices of layer `i`, one above the other.
PackedMatrix packedLayer(const OnnxNode& node, size_t i, int64_t depth) {
  const int64_t bits = node.integer(fmt::format("fc{}_expert_weight_bits", i + 1),
                                    node.integer("expert_weight_bits", 4));
  require(bits == 2 || bits == 4 || bits == 8, "the weights must have 2, 4 or 8 bits, not {}",
          bits);
  const Value scales = node.input(3 + 3 * i), zeros = node.input(11 + i);
  require(scales && depth > 0 && depth * bits % 8 == 0,
          "weights need scales, and rows of whole bytes");
  const Value codes = flatten(stackOf(node, node.input(2 + 3 * i), depth * bits / 8), 2);
  const Dim rows = codes.dim(0);
  if (scales.rank() == 3) {
    const Dim blocks = scales.dim(2);
    return {reshape(codes, {rows, blocks, floorDiv(codes.dim(1), blocks)}),
            widened(reshape(scales, {rows, blocks})),
            zeros ? reshape(zeros, {rows, ceilDivide(blocks * bits, 8)}) : zeros, bits};
  }
  // One scale for a row is as many equal ones, for blocks of a size that the kernel takes.
  const int64_t size = std::gcd(depth, int64_t{256});
  const auto repeated = [&](Value x) {
    return broadcast(reshape(x, {rows, 1}), {rows, depth / size});
  };
  PackedMatrix w{
      reshape(codes, {rows, depth / size, size * bits / 8}), repeated(widened(scales)), {}, bits};
  if (zeros) {
    const Value all = sliceAxis(unpackBits(zeros, bits), 1, 0, scales.dim(1));
    w.zeros = repeated(cast(all, w.scales.dtype()));
  }
  return w;
}

Value quantizedMixture(const OnnxNode& node) {
  requireRank("router_probs", node.input(1), 2, 2);
  node.choice("quant_type", {"int"});
  require(node.integer("weights_prepacked") != 1, "weights that are prepacked are not supported");
  // ONNX Runtime's CPU kernel normalises a softmax whatever the attribute says.
  const Value weights = node.input(14);
  const Choice choice = choose(node, weights, !weights || node.flag("normalize_routing_weights"));
  return mixture(node, 3, choice, [&](size_t i, Value x, Value experts) {
    PackedMatrix w = packedLayer(node, i, x.dim(1).get());
    for (Value* part : {&w.scales, &w.zeros}) {
      if (*part && isFloat(part->dtype())) *part = cast(*part, x.dtype());
    }
    return routedMatmul(x, experts, w, node.input(1).dim(1));
  });
}

constexpr Op kOps[] = {
    {"com.microsoft.MoE", 1, floatMixture, "T T T T? T T? T? T? | T: floats bf16",
     "k:int normalize_routing_weights:int use_sparse_mixer:int activation_type:string "
     "activation_alpha:float activation_beta:float swiglu_fusion:int swiglu_limit:float "
     "swiglu_limit_after_activation:int"},
    {"com.microsoft.QMoE", 1, quantizedMixture,
     "T T uint8 S T? uint8 S T? uint8? S? T? uint8? uint8? uint8? T? float32? float32? "
     "| T: floats bf16 | S: floats bf16",
     "k:int normalize_routing_weights:int use_sparse_mixer:int activation_type:string "
     "activation_alpha:float activation_beta:float swiglu_fusion:int swiglu_limit:float "
     "swiglu_limit_after_activation:int expert_weight_bits:int fc1_expert_weight_bits:int "
     "fc2_expert_weight_bits:int fc3_expert_weight_bits:int block_size:int quant_type:string "
     "weights_prepacked:int accuracy_level:int"},
};

}  // namespace

OpTable microsoftExpertOps() { return kOps; }

}  // namespace regrad::onnx
