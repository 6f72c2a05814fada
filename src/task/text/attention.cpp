// Whether a model looks ahead, and whether it can keep packed rows apart, is tried out. A graph has
// too many ways to spell either.

#include <algorithm>
#include <cmath>

#include "data/tokens/padding.hpp"
#include "model/decoders/ports.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "model/time_axis.hpp"
#include "onnx/format/source_files.hpp"
#include "ops/ops.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

using data::TextModel;
constexpr int64_t kTrialLength = 2;

/// The results for a few lines of two short sequences.
class Trial {
 public:
  enum Line { plain, otherEnd, otherStart, secondAlone };

  Trial(TracedFunction& function, const TextModel& text, std::optional<int64_t> batch,
        bool addsMask) {
    static constexpr std::array<data::MarkedToken, kTrialLength> a{2, 3}, b{4, 2}, otherA{4, 4},
        otherB{4, 3};
    std::vector<data::Line> lines = {{a, b}, {a, otherB}, {otherA, b}, {b}};
    if (batch) lines.resize(*batch, {a, b});
    // One batch, since a quantised model's scales may depend on all of it.
    const Tensors feed =
        data::inputsOf(lines, data::fixedLengthOf(text.tokens).value_or(2 * kTrialLength), 2, text,
                       addsMask, false);
    results_ = function.run({feed.begin(), feed.end()}).results.at(text.output);
  }

  /// How far `count` tokens of a line are from those of the plain one, which begin at `first`.
  double distance(Line line, int64_t start, int64_t first, int64_t count) const {
    const int64_t length = results_.shape()[1], width = results_.shape()[2];
    const std::span all = results_.values<float>();
    float distance = 0, size = 0;
    for (int64_t i = 0; i < count * width; ++i) {
      const float own = all[first * width + i];
      distance = std::max(distance, std::abs(all[(line * length + start) * width + i] - own));
      size = std::max(size, std::abs(own));
    }
    return distance / size;
  }

 private:
  Tensor results_;
};

}  // namespace

TextModel::Attention attentionOf(const Model& model, const TextModel& text) {
  const onnx::File& file = ModelAccess::file(model);
  const bool mayPack = text.hasSquareMask() || (text.positions && !text.mask);
  if (!mayPack && !Roles(file).pastInputs.empty()) return {.isCausal = true};

  Runtime runtime("cpu", std::nullopt, {});
  FeedRules rules = feedRulesOf(file);
  rules.anyBatch = true;
  const auto trace = [&](const TraceContext& context) {
    const Value y =
        LoweredModel(file, context, {.mode = onnx::Mode::inference}).tensor(text.output);
    require(y.rank() == 3, "'{}' has no row for each token", text.output);
    Outputs outputs;
    outputs.add(text.output, ops::cast(y, DType::float32));
    return outputs;
  };
  TracedFunction function(runtime, std::move(rules), trace, onnx::mappedFilesOf(file.message()));
  const std::optional<int64_t> batch = fixedBatch(file);
  constexpr double kSame = 1e-6, kRounding = 1e-2;
  const auto tried = [&](bool addsMask) {
    const Trial trial(function, text, batch, addsMask);
    const bool isCausal = trial.distance(Trial::otherEnd, 0, 0, 2 * kTrialLength - 1) < kSame;
    const bool areApart =
        isCausal && mayPack && !batch &&
        trial.distance(Trial::otherStart, kTrialLength, kTrialLength, kTrialLength) < kSame &&
        trial.distance(Trial::secondAlone, 0, kTrialLength, kTrialLength) < kRounding;
    return TextModel::Attention{isCausal, areApart, addsMask};
  };
  if (text.mask && text.hasSquareMask() && isFloat(text.mask->dtype)) {
    // Under the wrong kind of mask a causal model still looks ahead, or sees the other sequence.
    const Trial added(function, text, batch, true);
    if (added.distance(Trial::otherEnd, 0, 0, 1) < kSame &&
        (batch ||
         added.distance(Trial::otherStart, kTrialLength, kTrialLength, kTrialLength) < kSame))
      return tried(true);
  }
  return tried(false);
}

}  // namespace regrad
