#pragma once

#include <atomic>
#include <thread>

namespace regrad {

/// A mutex that throws an Error where another would wait for ever: when its own thread holds it, as
/// under a signal handler, and when it was held by a thread that a fork has left behind.
class SessionMutex {
 public:
  void lock();
  bool try_lock();
  void unlock();

  /// Takes it if a fork has left its holder behind. What it guards may then be half changed.
  bool takeIfAbandoned();

 private:
  /// 0, or one more than the fork depth of the process in which it was taken.
  std::atomic<int> takenIn_ = 0;
  std::atomic<std::thread::id> holder_;
};

}  // namespace regrad
