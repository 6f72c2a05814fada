#include "ops/collectives.hpp"

#include <algorithm>

namespace regrad::ops {
namespace {

using Shared = std::shared_ptr<const Payload>;

Types inferSum(const Node& node) {
  require(node.input(1).dtype() == DType::float64, "all_reduce takes float64, not {}",
          dtype_name(node.input(1).dtype()));
  return {node.input(1).type()};
}

Kernel sumKernel(const Node& node) {
  return {[&peers = node.payload<Peers>("peers"), label = node.text("label"),
           count = static_cast<size_t>(product(sizesOf(node.shape())))](const Call& call) {
    std::copy_n(call.in<double>(1), count, call.out<double>(0));
    peers.addUp(label, {call.out<double>(0), count});
  }};
}

// The loss is the sum of the ranks' own, and each of those depends on every rank's term.
Values sumGradient(const Node& node, const Values& g) {
  return {Value(),
          make(kAllReduce, {node.input(0), g[0]},
               {{"label", node.text("label") + "'"}, {"peers", node.get<Shared>("peers")}})};
}

Kernel startKernel(const Node& node) {
  return {[&peers = node.payload<Peers>("peers"), slot = node.integer("slot"),
           hasTerm = node.inputs().size() > 1](const Call& call) {
    peers.startSum(slot, hasTerm ? call.inputs[1] : nullptr, call.pool);
    *call.out<bool>(0) = hasTerm;
  }};
}

}  // namespace

const Primitive kAllReduce = {
    .name = "all_reduce",
    .infer = inferSum,
    .reference = sumKernel,
    .gradient = {"AllReduceGradOp", sumGradient},
};

const Primitive kStartAllReduce = {
    .name = "start_all_reduce",
    .infer = [](const Node&) { return Types{{DType::boolean, {1}}}; },
    .reference = startKernel,
};

Value allReduce(const std::shared_ptr<const Peers>& peers, Value key, const std::string& label,
                Value x) {
  return make(kAllReduce, {key, x}, {{"label", label}, {"peers", Shared(peers)}});
}

Value startAllReduce(const std::shared_ptr<const Peers>& peers, Value key, int64_t slot, Value x) {
  return make(kStartAllReduce, x ? Values{key, x} : Values{key},
              {{"slot", slot}, {"peers", Shared(peers)}});
}

}  // namespace regrad::ops
