#pragma once

#include "trainer/split_pass.hpp"

// The graphs of a Trainer's functions.

namespace regrad {

/// What their feeds must hold. `anyBatch` is as in FeedRules.
FeedRules feedRulesOf(const TrainedModel& model, const train::LossBuilder* loss, bool needsTargets,
                      bool anyBatch);

/// What a function gives beside the loss.
enum class Beside { anchors, tally, comparison };

/// The loss, and its gradients for the sink. A comparison comes with the tally.
Outputs traceStep(TrainingState& state, const TraceContext& context, train::LossBuilder& builder,
                  Beside beside);
Outputs traceGradients(const TrainingState& state, const TraceContext& context,
                       train::LossBuilder& builder);
Outputs traceSampleGradients(const TrainingState& state, const TraceContext& context,
                             train::LossBuilder& builder);
/// The chosen tensors, with a backward pass. The feed may hold weights and running statistics in
/// place of the session's, and the next values of such statistics are its internal results.
Outputs traceForward(const PassChoice& choice, const TraceContext& context);
/// The update by gradients that are fed.
Outputs traceApplication(const TrainingState& state, const TraceContext& context);
/// These two are in inference mode. They give the tally, and the model's outputs.
Outputs traceEvaluation(const TrainingState& state, const TraceContext& context,
                        train::LossBuilder& builder, Beside beside);
Outputs traceInference(const TrainingState& state, const TraceContext& context);

/// The tensor that a Grad anchor names, unless the model has a tensor of that very name.
std::optional<std::string> gradientAnchor(const onnx::File& file, const std::string& anchor);

}  // namespace regrad
