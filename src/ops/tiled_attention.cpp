#include "ops/tiled_attention.hpp"

namespace regrad::ops {

const Primitive kTiledAttention = {
    .name = "tiled_attention",
    .infer =
        [](const Node& node) {
          const Value q = node.input(0);
          return Types{{q.dtype(), {q.dim(0), q.dim(1), q.dim(2), node.input(2).dim(3)}},
                       {DType::float32, {q.dim(0), q.dim(2), q.dim(1), 1}}};
        },
};

const Primitive kTiledAttentionGrad = {
    .name = "tiled_attention_grad",
    .infer =
        [](const Node& node) {
          return Types{node.input(0).type(), node.input(1).type(), node.input(2).type()};
        },
};

}  // namespace regrad::ops
