#include "base/interrupt.hpp"

#include <utility>

#include "regrad/interrupt.hpp"

namespace regrad {
namespace {

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void pollInterrupt() {
  constexpr std::chrono::milliseconds kPeriod{100};
  InterruptScope* const scope = innermost;
  if (scope == nullptr || !scope->poll_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < scope->due_) return;
  // The first call only starts the clock, so that short calls are never polled.
  if (std::exchange(scope->due_, now + kPeriod) != decltype(now)()) scope->poll_();
}

}  // namespace regrad
