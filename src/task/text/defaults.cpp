#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "model/model_access.hpp"
#include "model/time_axis.hpp"
#include "onnx/format/source_files.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

/// With one digit.
double rounded(double rate) {
  const double unit = std::pow(10, std::floor(std::log10(rate)));
  return std::round(rate / unit) * unit;
}

/// The median over the matrices of their root mean square, from a sample of each.
double sizeOfWeights(const onnx::File& file) {
  constexpr double kUsualSize = 0.05;
  constexpr int64_t kSample = 512;
  std::vector<double> sizes;
  for (const onnx::TensorProto& weight : file.graph().initializers) {
    if (weight.shape().size() != 2 || product(weight.shape()) == 0 ||
        !isFloat(weight.dtype().value_or(DType::int8)))
      continue;
    const Tensor values = file.initializer(weight.name());
    double squares = 0;
    for (int64_t i = 0; i < kSample; ++i)
      squares +=
          std::pow(elementOf<double>(values, (i * values.size() / kSample + i) % values.size()), 2);
    if (std::isnormal(squares)) sizes.push_back(std::sqrt(squares / kSample));
  }
  std::ranges::sort(sizes);
  return sizes.empty() ? kUsualSize : sizes[sizes.size() / 2];
}

// Adam moves each weight by about the rate, so that follows the size of the weights, which is 0.02
// in Llama and 0.4 in T5. Adapters start at one size in all. Fewer weights can take larger steps.
double rateFor(const onnx::File& file, bool hasLora) {
  double count = 1;
  for (const onnx::TensorProto& weight : file.graph().initializers)
    count += static_cast<double>(product(weight.shape()));
  if (hasLora) return rounded(std::clamp(1e-3 * std::sqrt(2e8 / count), 2e-4, 1e-3));
  return rounded(
      std::min(1e-3 * sizeOfWeights(file) * std::max(std::sqrt(6e7 / count), 1.0), 1e-2));
}

}  // namespace

TextDefaults detail::text_defaults(const Model& model, const DatasetInfo& data, int64_t rows,
                                   bool has_lora, std::optional<int64_t> batch_size) {
  constexpr int64_t kBatchTokens = 4096, kSteps = 100, kMostEpochs = 10;
  const onnx::File& file = ModelAccess::file(model);
  const TextTask task = data.preprocessing.text.value_or(Preprocessing::Text()).task;
  const int64_t most = data::generates(task) ? 8 : task == TextTask::embedding ? 32 : 16;
  const int64_t fitting =
      (data::generates(task) ? 1 : 2) * kBatchTokens / std::max<int64_t>(data.longest, 1);
  const int64_t size =
      batch_size.value_or(fixedBatch(file).value_or(std::clamp<int64_t>(fitting, 1, most)));
  const int64_t batches = ceilDiv(std::max<int64_t>(rows, 1), std::max<int64_t>(size, 1));
  const double rate =
      onnx::mappedFilesOf(file.message()).guard([&] { return rateFor(file, has_lora); });
  return {rate, size, std::min(ceilDiv(kSteps, batches), kMostEpochs)};
}

}  // namespace regrad
