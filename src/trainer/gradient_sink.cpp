#include "trainer/gradient_sink.hpp"

namespace regrad {

std::vector<Values> GradientSink::addStep(const TraceContext& context,
                                          const train::LossValues& loss,
                                          FunctionRef<Values(Value)> gradientsOf,
                                          Outputs& outputs) const {
  return {optimizer_.addUpdatesBy(context, loss.loss, gradientsOf(loss.loss), outputs)};
}

Values GradientSink::add(const TraceContext& context, Purpose purpose, Values gradients,
                         Outputs& outputs) const {
  if (purpose != Purpose::read) {
    optimizer_.addUpdates(context, gradients, outputs);
    return gradients;
  }
  for (size_t i = 0; i < weights_.size(); ++i) {
    gradients[i] = weights_[i].toFiled(gradients[i]);
    outputs.add(weights_[i].name, gradients[i]);
  }
  return gradients;
}

GradientRun GradientSink::run(Purpose purpose, TracedFunction* function, const Feed& feed,
                              std::string_view /*loss*/) {
  if (function == nullptr) return {{}, purpose};
  GradientRun run{function->run(feed), purpose, std::max<int64_t>(rowsOf(feed), 1)};
  if (const auto flags = run.internal.find(GradientRun::kFinite); flags != run.internal.end()) {
    const std::span<const bool> finite = flags->second.values<bool>();
    const size_t first = std::ranges::find(finite, false) - finite.begin();
    if (first < finite.size()) run.fault = run.ownFault = first;
  }
  return run;
}

}  // namespace regrad
