#include "model/rebatching.hpp"

#include <algorithm>

#include "autodiff/vmap.hpp"
#include "model/time_axis.hpp"
#include "onnx/format/file.hpp"
#include "ops/ops.hpp"

namespace regrad {

Rebatching::Rebatching(const onnx::File& file, std::map<std::string, Value>& bindings) {
  for (const TensorInfo& info : file.inputs()) {
    const auto bound = bindings.find(info.name);
    if (bound == bindings.end() || info.shape.empty() || info.shape[0] != Axis(1)) continue;
    const Value all = bound->second;
    if (ops::isContainer(all) || all.dim(0) == 1) continue;
    if (const std::optional<std::string> cause = whyFirstAxisIsNoBatch(file, info)) {
      fail("input '{}' has {} on its first axis, which is fixed at 1 and is not its batch: {}",
           info.name, all.dim(0).get(), *cause);
    }
    require(samples_.empty() || all.dim(0) == size_,
            "input '{}' has a batch of {}, but another has one of {}", info.name, all.dim(0).get(),
            size_.get());
    size_ = all.dim(0);
    Type type = all.type();
    type.shape[0] = 1;
    bound->second = all.graph().standIn(type);
    samples_.emplace_back(bound->second, all);
  }
}

onnx::Lowered Rebatching::lower(const onnx::File& file, Graph& graph, onnx::LowerOptions options,
                                RuleCounts& counts) const {
  if (samples_.empty()) return onnx::lower(file, graph, options, counts);
  options.samples = size_;
  const auto observer = graph.observer;
  graph.observer = [this, observer](Value value, const Values& /*context*/) {
    require(!varies(value),
            "it depends on the data of one sample, so a model that was exported for a batch of 1 "
            "cannot be given {}",
            size_.get());
    return observer(value, {});
  };
  onnx::Lowered lowered = onnx::lower(file, graph, options, counts);
  graph.observer = observer;
  requireNoSingleStep(file, lowered);
  for (auto& [name, next] : lowered.statistics) {
    next = ops::squeeze(ops::sliceAxis(stacked(next), 0, 0, 1), {0});
  }
  return lowered;
}

// Where reshapes hide the way of the first axis, a single step over a batch of its own betrays it.
void Rebatching::requireNoSingleStep(const onnx::File& file, const onnx::Lowered& lowered) const {
  for (const onnx::NodeProto& node : file.graph().nodes) {
    const std::optional<Sequence> sequence = sequenceOf(node);
    if (!sequence || !lowered.tensors.contains(sequence->tensor)) continue;
    const Value x = lowered.tensors.at(sequence->tensor);
    if (x.dim(sequence->axis) == 1 && (node.is("Scan") || x.dim(1 - sequence->axis) != 1) &&
        varies(x)) {
      fail("the model was exported for one time step of {}, and its first axis is not its batch",
           node.describe());
    }
  }
}

Value Rebatching::operator()(Value single) const {
  if (!varies(single)) return single;
  const Value all = stacked(single);
  if (single.rank() == 0 || single.dim(0) != 1) return all;
  Shape shape = single.shape();
  shape[0] = size_;
  // A gradient must be asked of the very value that the rest of the model reads.
  for (Value at = all; at.is(ops::kReshape);) {
    at = at.operand(0);
    if (at.shape() == shape) return at;
  }
  return ops::reshape(all, shape);
}

bool Rebatching::varies(Value value) const {
  const auto isSample = [&](const Node* node) {
    return std::ranges::count(samples_, node->output(), &std::pair<Value, Value>::first) > 0;
  };
  return !samples_.empty() && std::ranges::any_of(nodesBehind({value}), isSample);
}

Value Rebatching::stacked(Value single) const {
  return autodiff::vmap({single}, samples_, size_, autodiff::Draws::separate)[0];
}

}  // namespace regrad
