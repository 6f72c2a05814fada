#include "backends/cuda/branches.hpp"

namespace regrad::backends::cuda {
namespace {

constexpr size_t kStreams = 8;  // the driver's default number of queues to a GPU

}  // namespace

Branches::Branches(Gpu& gpu, Queue& queue, std::span<const std::vector<Access>> steps)
    : assignments_(assignStreams(steps, kStreams)), streams_{queue.stream()} {
  const Driver& driver = Driver::get();
  const auto event = [&] {
    return gpu.make(driver.destroyEvent, driver.createEvent, nv::CU_EVENT_DISABLE_TIMING);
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
