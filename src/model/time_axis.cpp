#include "model/time_axis.hpp"

#include "model/lowered_model.hpp"
#include "onnx/lower/lower.hpp"

namespace regrad {
namespace {

bool saysBatch(const Axis& axis) {
  const auto* name = std::get_if<std::string>(&axis);
  return name != nullptr && (name->starts_with("batch") || name->starts_with("Batch"));
}

/// The tensors of the model where the first axis of `input` has a size of its own. There are none
/// where that takes a feed, or where the model has folded the declared size into its shapes.
std::map<std::string, Value> tensorsWithFreeAxis(const onnx::File& file, const std::string& input,
                                                 Graph& graph) {
  std::optional<FeedSignature> signature = feedRulesOf(file).declared();
  if (!signature) return {};
  signature->inputs.at(input).shape[0] = "the first axis";
  try {
    RuleCounts counts;
    return onnx::lower(file, graph, {.bindings = signature->addTo(graph)}, counts).tensors;
  } catch (const NeedsFeed&) {
    return {};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::optional<Sequence> sequenceOf(const onnx::NodeProto& node) {
  if (node.inputs.empty()) return std::nullopt;
  if (node.op.ends_with("LSTM") || node.op == "GRU" || node.op == "RNN")
    return Sequence{node.inputs[0], node.integer("layout", 0) != 0 ? 1 : 0};
  // A Scan without a state only maps, as over a batch.
  const int64_t states = std::ssize(node.inputs) - node.integer("num_scan_inputs", 0);
  if (!node.is("Scan") || node.opset < 9 || states <= 0 || states >= std::ssize(node.inputs))
    return std::nullopt;
  const onnx::AttributeProto* axes = node.attribute("scan_input_axes");
  return Sequence{node.inputs[states], axes && !axes->integers.empty() ? axes->integers[0] : 0};
}

std::optional<int64_t> fixedBatch(const onnx::File& file) {
  std::optional<int64_t> fixed;
  for (const TensorInfo& input : file.inputs()) {
    if (input.shape.empty()) continue;
    const auto* size = std::get_if<int64_t>(input.shape.data());
    if (size == nullptr) return std::nullopt;
    if (!fixed) fixed = *size;
  }
  return fixed > 1 ? fixed : std::nullopt;
}

std::optional<std::string> whyFirstAxisIsNoBatch(const onnx::File& file, const TensorInfo& input) {
  if (input.shape.empty()) return std::nullopt;
  Graph graph;
  std::optional<std::map<std::string, Value>> tensors;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    const std::optional<Sequence> sequence = sequenceOf(node);
    if (!sequence) continue;
    if (!tensors) tensors = tensorsWithFreeAxis(file, input.name, graph);
    const auto x = tensors->find(sequence->tensor);
    const bool isTime = x != tensors->end()
                            ? x->second.dim(sequence->axis) == tensors->at(input.name).dim(0)
                            : sequence->tensor == input.name && sequence->axis == 0;
    if (isTime) return "it holds the time steps of " + node.describe();
  }
  const auto named = std::ranges::find_if(input.shape, saysBatch);
  if (named == input.shape.begin() || named == input.shape.end()) return std::nullopt;
  return fmt::format("the file calls its axis {} '{}'", named - input.shape.begin(),
                     std::get<std::string>(*named));
}

}  // namespace regrad
