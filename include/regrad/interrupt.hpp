#pragma once

#include <chrono>
#include <functional>

#pragma GCC visibility push(default)
namespace regrad {

/// Lets a program end a long call, such as `evaluate` or the run of an endless Loop.
///
/// While a scope lives, such calls on its thread invoke `poll` about ten times a second. To end the
/// call, `poll` throws an exception of the program's own, not a regrad::Error. It reaches the
/// caller, and the session stays usable.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void pollInterrupt();

  std::function<void()> poll_;
  InterruptScope* outer_;
  std::chrono::steady_clock::time_point due_{};
};

}  // namespace regrad
#pragma GCC visibility pop
