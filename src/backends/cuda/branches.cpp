#include "backends/cuda/branches.hpp"

namespace regrad::backends::cuda {
namespace {

// Before its version 13.3, which came with CUDA 13.2, cuBLASLt may give wrong results while another
// kernel uses tensor memory.
size_t streamsFor(const Context& context) {
  constexpr size_t kQueues = 8;  // the driver's default number of them to a GPU
  const bool isAtRisk = context.gpu.hasTensorMemory() && context.usesCublas() &&
                        versionBy(CublasLt::get().property) < 130300;
  return isAtRisk ? 1 : kQueues;
}

}  // namespace

Branches::Branches(const Context& context, Queue& queue, std::span<const std::vector<Access>> steps)
    : assignments_(assignStreams(steps, streamsFor(context))), streams_{queue.stream()} {
  const Driver& driver = Driver::get();
  const auto event = [&] {
    return context.gpu.make(driver.destroyEvent, driver.createEvent, nv::CU_EVENT_DISABLE_TIMING);
  };
  junction_ = event();
  for (const Assignment& own : assignments_) {
    ends_.push_back(own.isAwaited ? event() : nullptr);
    while (streams_.size() <= own.stream) streams_.push_back(queue.branch(streams_.size() - 1));
  }
}

void Branches::run(FunctionRef<void(size_t, Handle)> enqueue) const {
  const Driver& driver = Driver::get();
  const auto branches = std::span(streams_).subspan(1);
  driver.recordEvent(junction_.get(), streams_[0]);
  for (Handle branch : branches) driver.awaitEvent(branch, junction_.get(), 0);
  for (size_t step = 0; step < assignments_.size(); ++step) {
    const Assignment& own = assignments_[step];
    Handle stream = streams_[own.stream];
    for (const size_t earlier : own.awaited) driver.awaitEvent(stream, ends_[earlier].get(), 0);
    enqueue(step, stream);
    if (own.isAwaited) driver.recordEvent(ends_[step].get(), stream);
  }
  for (Handle branch : branches) {
    driver.recordEvent(junction_.get(), branch);
    driver.awaitEvent(streams_[0], junction_.get(), 0);
  }
}

}  // namespace regrad::backends::cuda
