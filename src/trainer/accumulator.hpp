#pragma once

#include "trainer/gradient_sink.hpp"

namespace regrad {

/// Adds up the gradients of several batches for the sink behind it, so that one update by them
/// equals one on the batches joined. A mean's divisor is known only at the end, and differs from
/// term to term of the loss, so each term has a slot of its own.
class Accumulator : public GradientSink {
 public:
  /// In the runtime's state: each term's divisor so far, and whether each weight has a gradient.
  static constexpr const char* kCounts = "state:counts";
  static constexpr const char* kReached = "state:reached";

  Accumulator(Runtime& runtime, std::unique_ptr<GradientSink> next, size_t terms);

  std::vector<Values> addStep(const TraceContext& context, const train::LossValues& loss,
                              FunctionRef<Values(Value)> gradientsOf,
                              Outputs& outputs) const override;
  Plans flush() override;
  std::vector<std::string> slots() const override { return slots_; }
  void clear() override;

  Values add(const TraceContext& context, Purpose purpose, Values gradients,
             Outputs& outputs) const override {
    return next_->add(context, purpose, std::move(gradients), outputs);
  }
  Value sum(const TraceContext& context, const std::string& label, Value x) const override {
    return next_->sum(context, label, x);
  }
  GradientRun run(Purpose purpose, TracedFunction* function, const Feed& feed,
                  std::string_view loss) override {
    return next_->run(purpose == Purpose::step ? Purpose::accumulate : purpose, function, feed,
                      loss);
  }
  void abstain(Purpose purpose) override {
    next_->abstain(purpose == Purpose::step ? Purpose::accumulate : purpose);
  }
  void commit(GradientRun& run) override { next_->commit(run); }
  Tensors gradients(GradientRun& run) override { return next_->gradients(run); }
  void synchronize() override { next_->synchronize(); }

 private:
  Outputs traceFlush(const TraceContext& context) const;

  Runtime& runtime_;
  std::unique_ptr<GradientSink> next_;
  std::vector<std::string> slots_;
  TracedFunction flush_;  ///< its feed names the weights that have a gradient
};

}  // namespace regrad
