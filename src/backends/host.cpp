#include "backends/host.hpp"

#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "plan/alike.hpp"

namespace regrad::backends {
namespace {

using plan::Buffer;

class HostExecutable : public plan::Executable {
 public:
  HostExecutable(HostBackend& backend, Schedule schedule, size_t firstUpdate)
      : backend_(backend), schedule_(std::move(schedule)), firstUpdate_(firstUpdate) {}

  void compute(std::span<const void* const> inputs, std::span<void* const> results) override {
    inputs_.assign(inputs.begin(), inputs.end());
    results_.assign(results.begin(), results.end());
    run(0, firstUpdate_);
  }

  void update() override { run(firstUpdate_, schedule_.steps()); }
  size_t arenaBytes() const override { return schedule_.bytes(); }
  void profile(std::span<double> seconds) override { seconds_ = seconds; }

 private:
  void run(size_t begin, size_t end) {
    const bool streams = backend_.weights() == plan::HostMemory::Weights::streamed;
    schedule_.run(
        {backend_.arena(arenaBytes()), inputs_, results_, backend_.pool(), seconds_, streams},
        begin, end);
  }

  HostBackend& backend_;
  Schedule schedule_;
  size_t firstUpdate_;
  std::vector<const void*> inputs_;
  std::vector<void*> results_;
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

  const ForcedPaths::Scope forced(dynamic_cast<const ForcedPaths*>(this));
  beginLoad(plan);
  Schedule schedule(
      plan, [&](const plan::Step& step) { return compileStepOrLoop(step, plan); },
      plan::firstAlike(plan));
  return std::make_unique<HostExecutable>(*this, std::move(schedule), plan.firstUpdateStep);
}

Compiled HostBackend::compileStepOrLoop(const plan::Step& step, const plan::Plan& plan) {
  const plan::PlannedBody* body =
      step.nodes.empty() ? nullptr : plan::plannedBodyOf(*step.nodes[0]);
  if (body == nullptr) return compile(step, plan);
  std::erase_if(trips_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const TripKernels> trip = trips_[body].lock();
  if (!trip) {
    beginLoad(body->plan.value());
    trip = std::make_shared<const TripKernels>(
        *step.nodes[0],
        [&](const plan::Step& part, const plan::Plan& own) { return compileStepOrLoop(part, own); },
        [&](const plan::Step& part, const plan::Plan& own) { return prepack(part, own); });
    trips_[body] = trip;
  }
  return {loopKernel(step, trip)};
}

std::byte* HostBackend::arena(size_t bytes) {
  if (!arena_ || bytes > arenaBytes_) {
    arena_.reset();
    arenaBytes_ = 0;
    arena_ = allocate(bytes);
    arenaBytes_ = bytes;
  }
  return arena_.get();
}

}  // namespace regrad::backends
