#include "task/loss_choice.hpp"

#include <numeric>

#include "base/element.hpp"
#include "model/lowered_model.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/lower/infer.hpp"
#include "regrad/data.hpp"
#include "regrad/task.hpp"
#include "train/losses.hpp"

namespace regrad {
namespace {

template <class... Options>
bool isOneOf(const Loss::Term& term) {
  return (std::holds_alternative<Options>(term.options) || ...);
}

std::string targetIn(const Feed& batch, const onnx::File& file) {
  const std::vector<TensorInfo> inputs = file.inputs();
  std::vector<std::string> extra;
  for (const auto& [name, array] : batch) {
    if (std::ranges::count(inputs, name, &TensorInfo::name) == 0) extra.push_back(name);
  }
  require(extra.size() == 1,
          "no loss is given, and choosing one takes data with one array beside the model's inputs, "
          "where this has {}; give one such as loss=CrossEntropy(\"y\")",
          extra.empty() ? "none" : quotedList(extra));
  return extra[0];
}

TensorInfo predictionOf(const onnx::File& file) {
  std::vector<TensorInfo> outputs = file.outputs();
  std::erase_if(outputs, [](const TensorInfo& output) {
    return !isFloat(output.dtype) || output.kind != TensorView::Kind::tensor;
  });
  const auto logits = std::ranges::find(outputs, "logits", &TensorInfo::name);
  require(logits != outputs.end() || outputs.size() == 1,
          "no loss is given, and the model has {} floating outputs to choose from; give one such "
          "as loss=CrossEntropy(\"y\")",
          outputs.size());
  return onnx::inferTensors(file, {(logits != outputs.end() ? *logits : outputs[0]).name})[0];
}

bool isBinary(const TensorView& labels) {
  for (int64_t i = 0; i < labels.size(); ++i) {
    if (const auto label = elementOf<double>(labels, i); label != 0 && label != 1) return false;
  }
  return true;
}

Loss choose(const TensorInfo& y, const std::string& last, const std::string& name,
            const TensorView& target) {
  const bool hasOneUnit = !y.shape.empty() && y.shape.back() == Axis(int64_t{1});
  if (isFloat(target.dtype())) {
    if (last == "Softmax") return CrossEntropy(y.name, {.target = name});
    const bool isLabel = hasOneUnit && target.shape().size() <= 2 && isBinary(target);
    return last == "Sigmoid" || isLabel ? BCEWithLogits(y.name, {.target = name})
                                        : MSE(y.name, {.target = name});
  }
  const bool hasClassAxis = !y.has_rank || (!hasOneUnit && y.shape.size() != target.shape().size());
  if (hasClassAxis && isInteger(target.dtype())) return CrossEntropy(y.name, {.target = name});
  require(isComputable(target.dtype()) && isBinary(target),
          "no loss is given, and '{}' holds {} that are neither classes of '{}' nor 0 and 1; to "
          "predict numbers, convert them to {}",
          name, dtype_name(target.dtype()), y.name, dtype_name(y.dtype));
  return BCEWithLogits(y.name, {.target = name});
}

/// The targets of rows that are spread over the data, which may be sorted by class.
Tensor sampleOf(const Dataset& data, const std::string& target) {
  constexpr int64_t kBytes = 4 << 20;
  const Tensors first = data.read(std::array{int64_t{0}}, std::nullopt);
  if (!isFloat(first.at(target).dtype())) return first.at(target);  // its type says enough
  int64_t rowBytes = 1;
  for (const auto& [name, array] : first) rowBytes += static_cast<int64_t>(array.nbytes());
  std::vector<int64_t> rows(std::min(kBytes / rowBytes + 16, data.rows()));
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i * data.rows() / std::ssize(rows);
  return data.read(rows, std::nullopt).at(target);
}

}  // namespace

// The dataset gives a target with the prediction's shape that type too, and any other as indices.
std::string detail::suitable_loss(const Dataset& data, const std::string& name,
                                  const TensorInfo& prediction) {
  const Tensor target = sampleOf(data, name);
  const int64_t width = target.size() / target.shape()[0];
  const bool isMask = target.shape().size() > 2 && isInteger(target.dtype()) && isBinary(target);
  const bool hasOneLogit =
      prediction.shape.size() == target.shape().size() && (width == 1 || isMask);
  if (!isFloat(target.dtype())) return hasOneLogit ? "bce_with_logits" : "cross_entropy";

  const Tensor wide = convert(target, DType::float64);
  const std::span values = wide.values<double>();
  bool isDistribution = width > 1 && std::ranges::min(values) >= 0;
  for (auto row = values.begin(); isDistribution && row != values.end(); row += width) {
    isDistribution = std::abs(std::accumulate(row, row + width, 0.0) - 1) < 1e-3;
  }
  // Images and masks of zeros and ones are as often fitted by mse.
  if (target.shape().size() > 2) return "mse";
  return isDistribution ? "cross_entropy" : isBinary(wide) ? "bce_with_logits" : "mse";
}

Loss onLogits(const Loss& loss, const onnx::File& file, Runtime& runtime) {
  Loss result;
  for (Loss::Term term : loss.terms()) {
    requireTensor(file, term.tensor, "the loss");
    const std::optional<std::string> logits = onnx::logitsBehind(file, term.tensor);
    const std::string found =
        fmt::format("'{}' is the result of a Softmax or Sigmoid, and {} takes", term.tensor,
                    train::nameOf(term));
    if (logits && isOneOf<CrossEntropyOptions, BCEWithLogitsOptions>(term)) {
      runtime.warn(fmt::format("{} logits, so it reads '{}' instead", found, *logits));
      term.tensor = *logits;
    } else if (logits && isOneOf<NLLOptions, KLDivOptions, CTCOptions>(term)) {
      runtime.warn(found + " the logarithms of probabilities, as LogSoftmax gives them");
    }
    result = std::move(result) + Loss(std::move(term));
  }
  return result;
}

Loss lossFor(const Feed& batch, const onnx::File& file, Runtime& runtime) {
  const std::string target = targetIn(batch, file);
  const TensorInfo y = predictionOf(file);
  const onnx::NodeProto* last = file.producer(file.original(y.name));
  Loss loss = choose(y, last ? last->op : "", target, batch.at(target));
  runtime.warn(fmt::format("no loss is given, so it is {}(\"{}\", target=\"{}\")",
                           train::nameOf(loss.terms()[0]), y.name, target));
  return loss;
}

}  // namespace regrad
