#pragma once

#include "train/lbfgs.hpp"
#include "trainer/gradient_sink.hpp"
#include "trainer/trained_model.hpp"

namespace regrad {

class StoredFile;

/// Null unless the session's optimizer is LBFGS.
const LBFGS* lbfgsOf(const TrainingOptions& options);

/// A step's plan only gives the gradients. This runs it at each point that L-BFGS wants to see,
/// with the same batch and the same random numbers.
///
/// Its vectors have the weights in the order of their names, each with the file's order of axes,
/// which no later release can change.
class LbfgsSink : public GradientSink {
 public:
  /// Throws on options that cannot go with it.
  LbfgsSink(Runtime& runtime, const TrainedModel& model, OptimizerStep& optimizer,
            const TrainingOptions& options, train::LbfgsMemory& memory);

  std::vector<Values> addStep(const TraceContext& context, const train::LossValues& loss,
                              FunctionRef<Values(Value)> gradientsOf,
                              Outputs& outputs) const override;
  /// Makes the whole step, unless the first run has a fault, and returns that run.
  GradientRun run(Purpose purpose, TracedFunction* function, const Feed& feed,
                  std::string_view loss) override;
  void commit(GradientRun& /*run*/) override {}

 private:
  train::Vector flattened(FunctionRef<Tensor(const Variable&)> tensorOf) const;
  void setWeights(const train::Vector& x);
  train::LossAndGradient take(const GradientRun& run) const;

  Runtime& runtime_;
  const std::vector<Variable>& statistics_;
  const LBFGS& settings_;
  train::LbfgsMemory& memory_;
  std::vector<const Variable*> byName_;
};

/// As a checkpoint has it.
Tensors storedLbfgs(const train::LbfgsMemory& memory);
train::LbfgsMemory takeLbfgs(StoredFile& reader, const std::vector<Variable>& weights);

}  // namespace regrad
