#include "session/rebatching.hpp"

#include <algorithm>

#include "autodiff/vmap.hpp"
#include "onnx/file.hpp"
#include "ops/ops.hpp"

namespace regrad::session {
namespace {

/// The tensor that a recurrent node steps through, and its axis of time.
std::optional<std::pair<std::string, int64_t>> sequenceOf(const onnx::NodeProto& node) {
  if (node.op.ends_with("LSTM") || node.op == "GRU" || node.op == "RNN")
    return std::pair(node.inputs.at(0), node.integer("layout", 0));
  // A Scan without a state only maps, as over a batch.
  const int64_t states = std::ssize(node.inputs) - node.integer("num_scan_inputs", 0);
  if (!node.is("Scan") || states == 0) return std::nullopt;
  const onnx::AttributeProto* axes = node.attribute("scan_input_axes");
  const int64_t axis = axes && !axes->integers.empty() ? axes->integers[0] : node.opset < 9 ? 1 : 0;
  return std::pair(node.inputs.at(states), axis);
}

/// Whether the file itself puts the batch on a later axis.
bool namesLaterBatch(const TensorInfo& info) {
  return std::any_of(info.shape.begin() + 1, info.shape.end(), [](const Axis& axis) {
    const auto* name = std::get_if<std::string>(&axis);
    return name && (name->starts_with("batch") || name->starts_with("Batch"));
  });
}

}  // namespace

Rebatching::Rebatching(const onnx::File& file, std::map<std::string, Value>& bindings) {
  for (const TensorInfo& info : file.inputs()) {
    const auto bound = bindings.find(info.name);
    if (bound == bindings.end() || info.shape.empty() || info.shape[0] != Axis(1)) continue;
    const Value all = bound->second;
    if (ops::isContainer(all) || all.dim(0) == 1) continue;
    if (namesLaterBatch(info)) {
      fail("input '{}' has {} on its first axis, but that is fixed at 1, and is not its batch",
           info.name, all.dim(0).get());
    }
    require(samples_.empty() || all.dim(0) == size_,
            "input '{}' has a batch of {}, but another has one of {}", info.name, all.dim(0).get(),
            size_.get());
    size_ = all.dim(0);
    Type type = all.type();
    type.shape[0] = 1;
    bound->second = all.graph().input("sample:" + info.name, type);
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
  graph.observer = {};
  const onnx::NodeProto* stepping = stepsAlongSamples(file, std::move(options), lowered);
  graph.observer = observer;
  if (stepping != nullptr) {
    fail(
        "the model was exported for one time step of {}, and is given {}; feed it a step at a "
        "time, or export it with a dynamic length",
        stepping->describe(), size_.get());
  }
  for (auto& [name, next] : lowered.statistics) {
    next = ops::squeeze(ops::sliceAxis(stacked(next), 0, 0, 1), {0});
  }
  return lowered;
}

// A recurrent node that takes a single step may have been exported for one step at a time. It was
// if it has a batch of its own, or if a longer first axis of an input would give it more steps.
const onnx::NodeProto* Rebatching::stepsAlongSamples(const onnx::File& file,
                                                     onnx::LowerOptions options,
                                                     const onnx::Lowered& lowered) const {
  Graph& graph = samples_[0].first.graph();
  const Dim longer = graph.symbol("the first axis");
  for (auto& [name, value] : options.bindings) {
    if (!isSample(value)) continue;
    Type type = value.type();
    type.shape[0] = longer;
    value = graph.input("longer:" + name, type);
  }
  std::optional<onnx::Lowered> stretched;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    const auto sequence = sequenceOf(node);
    if (!sequence || !lowered.tensors.contains(sequence->first)) continue;
    const auto& [name, axis] = *sequence;
    const Value x = lowered.tensors.at(name);
    if (x.dim(axis) != 1 || !varies(x)) continue;
    if (node.is("Scan") || x.dim(1 - axis) != 1 || (axis == 0 && isSample(x))) return &node;
    try {
      RuleCounts counts;
      if (!stretched) stretched = onnx::lower(file, graph, options, counts);
    } catch (const std::exception&) {
      stretched.emplace();  // the model has folded the 1 into its shapes, and shows no more
    }
    const auto other = stretched->tensors.find(name);
    if (other != stretched->tensors.end() && other->second.dim(axis) != 1) return &node;
  }
  return nullptr;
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
  const auto givesSample = [&](const Node* node) { return isSample(node->output()); };
  return !samples_.empty() && std::ranges::any_of(nodesBehind({value}), givesSample);
}

bool Rebatching::isSample(Value value) const {
  return std::ranges::count(samples_, value, &std::pair<Value, Value>::first) > 0;
}

Value Rebatching::stacked(Value single) const {
  return autodiff::vmap({single}, samples_, size_, autodiff::Draws::separate)[0];
}

}  // namespace regrad::session
