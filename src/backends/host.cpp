#include "backends/host.hpp"

#include <chrono>

#include "base/memory.hpp"

namespace regrad::backends {
namespace {

using plan::Buffer;

class HostExecutable : public plan::Executable {
 public:
  HostExecutable(HostBackend& backend, const plan::Plan& plan)
      : backend_(backend), tensorBytes_(plan.arenaBytes) {}

  void add(const plan::Plan& plan, const plan::Step& step, HostBackend::Compiled compiled) {
    const size_t first = addresses_.size();
    for (const plan::Placed& input : step.inputs) addOperand(plan, input);
    for (const plan::Placed& output : step.outputs) addOperand(plan, output);
    if (compiled.packed)
      addresses_[first + 1] = {{.kind = Buffer::Kind::constant, .constant = compiled.packed.get()}};
    pointers_.resize(addresses_.size());
    scratchBytes_ = std::max(scratchBytes_, compiled.kernel.scratchBytes);
    steps_.push_back({std::move(compiled), first, first + step.inputs.size(),
                      step.outputs[0].value.node().origin()});
  }

  void endResults() { firstUpdate_ = steps_.size(); }

  void compute(std::span<const void* const> inputs, std::span<void* const> results) override {
    std::byte* arena = backend_.arena(arenaBytes());
    scratch_ = arena + tensorBytes_;
    const auto start = [&](const Buffer& buffer) -> const void* {
      switch (buffer.kind) {
        case Buffer::Kind::arena: return arena + buffer.place;
        case Buffer::Kind::input: return inputs[buffer.place];
        case Buffer::Kind::result: return results[buffer.place];
        default: return buffer.constant;
      }
    };
    for (size_t i = 0; i < addresses_.size(); ++i) {
      pointers_[i] = static_cast<std::byte*>(const_cast<void*>(start(addresses_[i].buffer))) +
                     addresses_[i].offset;
    }
    run(std::span(steps_).first(firstUpdate_));
  }

  void update() override { run(std::span(steps_).subspan(firstUpdate_)); }
  size_t arenaBytes() const override { return tensorBytes_ + scratchBytes_; }
  void profile(std::span<double> seconds) override { seconds_ = seconds; }

 private:
  struct Address {
    Buffer buffer;
    int64_t offset = 0;
  };
  struct Step {
    HostBackend::Compiled compiled;
    size_t inputs;  ///< where its operands start in the list of pointers
    size_t outputs;
    Origin origin;
  };

  void addOperand(const plan::Plan& plan, const plan::Placed& at) {
    const bool empty = product(at.value.sizes()) == 0;
    addresses_.push_back(
        {plan.buffers[at.buffer], empty ? 0 : at.layout.offset * bytesOf(at.value.dtype())});
  }

  void run(std::span<const Step> steps) {
    using Clock = std::chrono::steady_clock;
    for (const Step& step : steps) {
      const Clock::time_point start = seconds_.empty() ? Clock::time_point() : Clock::now();
      try {
        step.compiled.kernel.run(
            {&pointers_[step.inputs], &pointers_[step.outputs], scratch_, backend_.pool()});
      } catch (const Error& error) {
        throw NodeError(step.origin, error);
      }
      if (seconds_.empty()) continue;
      double& least = seconds_[&step - steps_.data()];
      least = std::min(least, std::chrono::duration<double>(Clock::now() - start).count());
    }
  }

  HostBackend& backend_;
  size_t tensorBytes_;
  size_t scratchBytes_ = 0;
  size_t firstUpdate_ = 0;
  std::vector<Step> steps_;
  std::vector<Address> addresses_;
  std::vector<void*> pointers_;
  std::byte* scratch_ = nullptr;
  std::span<double> seconds_;
};

}  // namespace

std::unique_ptr<plan::Executable> HostBackend::load(const plan::Plan& plan) {
  // Preparing a kernel takes time by the size of its tensors, so what cannot fit must fail first.
  size_t largest = plan.arenaBytes;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::result) largest = std::max(largest, buffer.bytes);
  }
  if (largest > size_t{1} << 32) std::ignore = allocate(largest);

  auto executable = std::make_unique<HostExecutable>(*this, plan);
  const auto add = [&](std::span<const plan::Step> steps) {
    for (const plan::Step& step : steps) executable->add(plan, step, compile(step, plan));
  };
  add(std::span(plan.steps).first(plan.firstUpdateStep));
  executable->endResults();
  add(std::span(plan.steps).subspan(plan.firstUpdateStep));
  return executable;
}

std::byte* HostBackend::arena(size_t bytes) {
  if (!arena_ || bytes > arenaBytes_) {
    arena_.reset();
    arena_ = allocate(bytes);
    arenaBytes_ = bytes;
  }
  return arena_.get();
}

}  // namespace regrad::backends
