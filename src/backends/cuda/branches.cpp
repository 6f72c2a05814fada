#include "backends/cuda/branches.hpp"

#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

Branches::Branches(Gpu& gpu, std::span<const std::vector<Access>> steps)
    : turns_(dealAmongLanes(steps, knob("X_LANES", 8))) {
  const Driver& driver = Driver::get();
  const auto event = [&] {
    return gpu.make(driver.destroyEvent, driver.createEvent, nv::CU_EVENT_DISABLE_TIMING);
  };
  junction_ = event();
  for (const Turn& turn : turns_) {
    ends_.push_back(turn.isAwaited ? event() : nullptr);
    while (streams_.size() < turn.lane) {
      streams_.push_back(
          gpu.make(driver.destroyStream, driver.createStream, nv::CU_STREAM_NON_BLOCKING));
    }
  }
}

void Branches::run(Handle trunk, FunctionRef<void(size_t, Handle)> enqueue) const {
  const Driver& driver = Driver::get();
  driver.recordEvent(junction_.get(), trunk);
  for (const Owned& stream : streams_) driver.awaitEvent(stream.get(), junction_.get(), 0);
  for (size_t step = 0; step < turns_.size(); ++step) {
    const Turn& turn = turns_[step];
    Handle stream = turn.lane == 0 ? trunk : streams_[turn.lane - 1].get();
    for (const size_t earlier : turn.awaited) driver.awaitEvent(stream, ends_[earlier].get(), 0);
    enqueue(step, stream);
    if (turn.isAwaited) driver.recordEvent(ends_[step].get(), stream);
  }
  for (const Owned& stream : streams_) {
    driver.recordEvent(junction_.get(), stream.get());
    driver.awaitEvent(trunk, junction_.get(), 0);
  }
}

}  // namespace regrad::backends::cuda
