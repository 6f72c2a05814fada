#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "model/model_access.hpp"
#include "model/time_axis.hpp"
#include "onnx/format/source_files.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

// Adam moves each weight by about the rate, so that follows the size of the weights, which is 0.02
// in Llama and 0.4 in T5. A model with few of them can take larger steps.
double rateFor(const onnx::File& file) {
  constexpr double kShare = 1e-3, kUsualSize = 0.05, kManyWeights = 6e7, kMost = 1e-2;
  constexpr int64_t kSample = 512;
  std::vector<double> sizes;
  double count = 1;
  for (const onnx::TensorProto& weight : file.graph().initializers) {
    count += static_cast<double>(product(weight.shape()));
    if (weight.shape().size() != 2 || product(weight.shape()) == 0 ||
        !isFloat(weight.dtype().value_or(DType::int8)))
      continue;
    const Tensor values = file.initializer(weight.name());
    double squares = 0;
    for (int64_t i = 0; i < kSample; ++i)
      squares +=
          std::pow(elementOf<double>(values, (i * values.size() / kSample + i) % values.size()), 2);
    if (squares > 0) sizes.push_back(std::sqrt(squares / kSample));
  }
  std::ranges::sort(sizes);
  const double size = sizes.empty() ? kUsualSize : sizes[sizes.size() / 2];
  const double rate =
      std::min(kShare * size * std::max(std::sqrt(kManyWeights / count), 1.0), kMost);
  const double unit = std::pow(10, std::floor(std::log10(rate)));
  return std::round(rate / unit) * unit;
}

}  // namespace

TextDefaults detail::text_defaults(const Model& model, const DatasetInfo& data, int64_t rows,
                                   bool has_lora, std::optional<int64_t> batch_size) {
  constexpr double kAdapterRate = 1e-3;
  constexpr int64_t kBatchTokens = 4096, kSteps = 100, kMostEpochs = 10;
  const onnx::File& file = ModelAccess::file(model);
  const TextTask task = data.preprocessing.text.value_or(Preprocessing::Text()).task;
  const int64_t most = data::generates(task) ? 8 : task == TextTask::embedding ? 32 : 16;
  const int64_t fitting =
      (data::generates(task) ? 1 : 2) * kBatchTokens / std::max<int64_t>(data.longest, 1);
  const int64_t size =
      batch_size.value_or(fixedBatch(file).value_or(std::clamp<int64_t>(fitting, 1, most)));
  return {has_lora ? kAdapterRate
                   : onnx::mappedFilesOf(file.message()).guard([&] { return rateFor(file); }),
          size,
          std::min(ceilDiv(kSteps, ceilDiv(std::max<int64_t>(rows, 1), std::max<int64_t>(size, 1))),
                   kMostEpochs)};
}

}  // namespace regrad
