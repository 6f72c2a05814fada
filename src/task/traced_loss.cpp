#include "task/traced_loss.hpp"

#include "model/lowered_model.hpp"
#include "task/reading.hpp"

namespace regrad {

void addTargets(FeedRules& rules, const onnx::File& file, const train::LossBuilder& loss,
                bool needsTargets) {
  for (const std::string& name : addedTargets(loss.loss(), file))
    (needsTargets ? rules.targets : rules.ignored).push_back(name);
  for (const std::string& name : loss.optionalTargets()) {
    if (!hasTensor(file, name)) rules.optional.push_back({name, DType::int64, {Axis()}});
  }
  if (!hasTensor(file, train::kRowWeights))
    (needsTargets ? rules.optionalTargets : rules.ignored).emplace_back(train::kRowWeights);
}

train::LossValues buildLoss(train::LossBuilder& builder, const onnx::File& file,
                            const TraceContext& context,
                            std::function<Value(const std::string&)> tensor) {
  const auto optional = [&](const std::string& name) {
    const bool isTheModels = name == train::kRowWeights && hasTensor(file, name);
    return context.feed.contains(name) && !isTheModels ? context.feed.at(name) : Value();
  };
  return builder.build({std::move(tensor), optional, context.measure});
}

void addTally(Outputs& outputs, const train::LossValues& loss, bool compares) {
  outputs.addInternal(kTally, loss.tally);
  if (!compares || !loss.comparison) return;
  const auto [scores, targets, weights] =
      loss.tally.graph().within(makeOrigin("the metrics"), loss.comparison);
  outputs.addInternal(kScores, scores);
  outputs.addInternal(kTargets, targets);
  outputs.addInternal(kWeights, weights);
}

}  // namespace regrad
