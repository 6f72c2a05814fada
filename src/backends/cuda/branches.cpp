#include "backends/cuda/branches.hpp"

namespace regrad::backends::cuda {
namespace {

constexpr size_t kLanes = 8;  // the driver's default number of queues to a GPU

}  // namespace

Branches::Branches(Gpu& gpu, Queue& queue, std::span<const std::vector<Access>> steps)
    : turns_(dealAmongLanes(steps, kLanes)), streams_{queue.stream()} {
  const Driver& driver = Driver::get();
  const auto event = [&] {
    return gpu.make(driver.destroyEvent, driver.createEvent, nv::CU_EVENT_DISABLE_TIMING);
  };
  junction_ = event();
  for (const Turn& turn : turns_) {
    ends_.push_back(turn.isAwaited ? event() : nullptr);
    while (streams_.size() <= turn.lane) streams_.push_back(queue.branch(streams_.size() - 1));
  }
}

void Branches::run(FunctionRef<void(size_t, Handle)> enqueue) const {
  const Driver& driver = Driver::get();
  const auto branches = std::span(streams_).subspan(1);
  driver.recordEvent(junction_.get(), streams_[0]);
  for (Handle branch : branches) driver.awaitEvent(branch, junction_.get(), 0);
  for (size_t step = 0; step < turns_.size(); ++step) {
    const Turn& turn = turns_[step];
    Handle stream = streams_[turn.lane];
    for (const size_t earlier : turn.awaited) driver.awaitEvent(stream, ends_[earlier].get(), 0);
    enqueue(step, stream);
    if (turn.isAwaited) driver.recordEvent(ends_[step].get(), stream);
  }
  for (Handle branch : branches) {
    driver.recordEvent(junction_.get(), branch);
    driver.awaitEvent(streams_[0], junction_.get(), 0);
  }
}

}  // namespace regrad::backends::cuda
