#include "ops/containers.hpp"

namespace regrad::ops {
namespace {

Types likeValues(const Node& node) { return {{node.input(1).dtype(), {}}}; }

}  // namespace

const Primitive kSequence = {
    .name = "sequence",
    .infer =
        [](const Node& node) {
          const DType dtype = node.get<DType>("dtype");
          for (const Value member : node.inputs()) {
            require(member.dtype() == dtype, "a sequence of {} cannot hold a tensor of {}",
                    dtype_name(dtype), dtype_name(member.dtype()));
          }
          return Types{{dtype, {}}};
        },
};
const Primitive kMap = {.name = "map", .infer = likeValues};
const Primitive kMapRows = {.name = "map_rows", .infer = likeValues};
const Primitive kNone = {
    .name = "none",
    .infer = [](const Node&) { return Types{{DType::boolean, {}}}; },
};

Value sequenceOf(Graph& graph, const Values& members, DType dtype) {
  return graph.add(kSequence, members, {{"dtype", dtype}})[0];
}

void appendLeaves(Value value, Values& leaves) {
  if (!isContainer(value)) return leaves.push_back(value);
  for (const Value part : value.node().inputs()) appendLeaves(part, leaves);
}

}  // namespace regrad::ops
