#include "ops/attention.hpp"

#include "ops/ops.hpp"

namespace regrad::ops {
namespace {

Value swapHeads(Value x) { return transpose(x, {0, 2, 1, 3}); }

/// The operands and the weights, with the heads before the length.
struct Parts {
  explicit Parts(const Node& node)
      : q(swapHeads(node.input(0))),
        k(swapHeads(node.input(1))),
        v(swapHeads(node.input(2))),
        scale(node.real("scale")) {
    weights = softmax(matmul(q, transposeMatrix(k)) * scale + node.input(3), -1);
    if (node.integer("safe") != 0) weights = select(isNan(weights), 0, weights);
  }

  Value scoresGradient(Value dy) const {
    return make(kSoftmaxGrad, {matmul(swapHeads(dy), transposeMatrix(v)), weights});
  }

  Value q, k, v, weights;
  double scale;
};

Values expand(const Node& node) {
  const Parts parts(node);
  return {swapHeads(matmul(parts.weights, parts.v))};
}

Values expandGrad(const Node& node) {
  const Parts parts(node);
  const Value ds = parts.scoresGradient(node.input(4)) * parts.scale;
  return {swapHeads(matmul(ds, parts.k)), swapHeads(matmul(transposeMatrix(ds), parts.q)),
          swapHeads(matmul(transposeMatrix(parts.weights), swapHeads(node.input(4))))};
}

// Few masks are trained, and the gradient of any other is never computed.
Values gradient(const Node& node, const Values& g) {
  Values inputs = node.inputs();
  inputs.push_back(g[0]);
  Values gradients = node.graph().add(kAttentionGrad, inputs, node.attributes());
  gradients.push_back(sumTo(Parts(node).scoresGradient(g[0]), node.input(3).shape()));
  return gradients;
}

Types infer(const Node& node) {
  const Value q = node.input(0), k = node.input(1), v = node.input(2), mask = node.input(3);
  const Shape scores = {q.dim(0), q.dim(2), q.dim(1), k.dim(1)};
  const auto stretches = [](Dim from, Dim to) { return from == 1 || mayEqual(from, to); };
  const Dim heads = node.has("group") ? floorDiv(q.dim(2), node.integer("group")) : q.dim(2);
  if (!mayEqual(k.shape(), {q.dim(0), k.dim(1), heads, q.dim(3)}) ||
      !mayEqual(v.shape(), {q.dim(0), k.dim(1), heads, v.dim(3)}) ||
      !std::ranges::equal(mask.shape(), scores, stretches)) {
    fail("queries {}, keys {}, values {} and a mask {} do not go together", toString(q.shape()),
         toString(k.shape()), toString(v.shape()), toString(mask.shape()));
  }
  const auto forEachHead = [&](Value x) {
    return node.has("group") ? Type{x.dtype(), {x.dim(0), x.dim(1), q.dim(2), x.dim(3)}} : x.type();
  };
  if (node.is(kAttentionGrad)) return {q.type(), forEachHead(k), forEachHead(v)};
  return {{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

}  // namespace

const Primitive kAttention = {
    .name = "attention",
    .infer = infer,
    .expand = expand,
    .gradient = {"AttentionGradOp", gradient},
};

const Primitive kAttentionGrad = {.name = "attention_grad", .infer = infer, .expand = expandGrad};

Value fusedAttention(Value q, Value k, Value v, Value mask, double scale, bool safe) {
  return swapHeads(make(kAttention, {swapHeads(q), swapHeads(k), swapHeads(v), withRank(mask, 4)},
                        {{"scale", scale}, {"safe", int64_t{safe}}}));
}

}  // namespace regrad::ops
