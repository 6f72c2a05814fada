#include "trainer/distributed/agreement.hpp"

#include <fmt/format.h>

#include "regrad/regrad.hpp"
#include "trainer/training_state.hpp"

namespace regrad {
namespace {

uint32_t hashOf(std::string_view bytes) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(bytes));
}

std::string describeNode(const onnx::NodeProto& node) {
  std::string details = fmt::format("{} {}", node.opset, fmt::join(node.inputs, ","));
  for (const onnx::AttributeProto& a : node.attributes) {
    details += fmt::format(" {}={}{}{}", a.name, fmt::join(a.reals, ","),
                           fmt::join(a.integers, ","), fmt::join(a.strings, ","));
    if (a.tensor) details += digestOf(a.tensor->decode());
    for (const onnx::GraphProto& body : a.graphs) {
      for (const onnx::TensorProto& tensor : body.initializers)
        details += digestOf(tensor.decode());
    }
  }
  return fmt::format("a {} node that makes {} (hash {:08x})\n", node.qualifiedOp(),
                     quotedList(node.outputs), hashOf(details));
}

std::string describeModel(const TrainingState& state) {
  std::string text;
  const std::set<std::string> trained = state.model.variables();
  for (const auto* variables : {&state.model.weights(), &state.model.statistics()}) {
    for (const Variable& v : *variables) {
      text +=
          fmt::format("the weight '{}' of {}{}\n", v.name, dtype_name(v.dtype), toString(v.shape));
    }
  }
  onnx::forEachNode(state.model.file().graph(),
                    [&](const onnx::NodeProto& node) { text += describeNode(node); });
  for (const onnx::TensorProto& tensor : state.model.file().graph().initializers) {
    if (trained.contains(tensor.name())) continue;
    text += fmt::format("the untrained '{}' of {}\n", tensor.name(), digestOf(tensor.decode()));
    tensor.release();
  }
  // Patterns decide the order in which a weight's axes are kept.
  std::string orders;
  for (const Variable& weight : state.model.weights()) orders += toString(weight.order);
  return text + fmt::format("a layout of weights with the hash {:08x}\n", hashOf(orders));
}

std::string describeOptions(const TrainingState& state) {
  const TrainingOptions& o = state.options;
  std::string text = fmt::format(
      "accumulate={}\nclip_norm={}\nprecision={}\nshard_optimizer={}\nsync_batch_norm={}\n"
      "dropout={}\noptimizer_precision={}\n",
      o.accumulate, o.clip_norm.value_or(HUGE_VAL), o.precision, o.shard_optimizer,
      o.sync_batch_norm, o.dropout, o.optimizer_precision);
  for (const Loss::Term& term : o.loss.terms())
    text +=
        fmt::format("the loss {} * {} of '{}'\n", term.weight, train::nameOf(term), term.tensor);
  return text + fmt::format("optimizer settings with the hash {:08x}\n",
                            hashOf(state.optimizer.describe()));
}

}  // namespace

std::string digestOf(const TensorView& tensor) {
  uint32_t hash = 0;
  if (tensor.dtype() == DType::string) {
    for (const std::string_view text : tensor.values<std::string_view>())
      hash = 31 * hash + hashOf(text);
  } else {
    hash = hashOf({static_cast<const char*>(tensor.data()), tensor.nbytes()});
  }
  return fmt::format("{}{} (hash {:08x})", dtype_name(tensor.dtype()), toString(tensor.shape()),
                     hash);
}

std::string describeSetup(const TrainingState& state) {
  return fmt::format("Regrad {}\n", version()) + describeModel(state) + describeOptions(state);
}

}  // namespace regrad
