#pragma once

#include "onnx/format/file.hpp"
#include "runtime/traced_function.hpp"
#include "train/losses.hpp"

// A loss within a traced function of a model.

namespace regrad {

// The internal results that `addTally` gives.
constexpr const char* kTally = "tally";
constexpr const char *kScores = "scores", *kTargets = "targets", *kWeights = "weights";

/// Has the rules take what the loss reads. Without `needsTargets` they only let it pass.
void addTargets(FeedRules& rules, const onnx::File& file, const train::LossBuilder& loss,
                bool needsTargets);

train::LossValues buildLoss(train::LossBuilder& builder, const onnx::File& file,
                            const TraceContext& context,
                            std::function<Value(const std::string&)> tensor);

/// With `compares`, also what metrics are computed from.
void addTally(Outputs& outputs, const train::LossValues& loss, bool compares);

}  // namespace regrad
