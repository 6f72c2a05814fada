#include "base/session_mutex.hpp"

#include "base/error.hpp"
#include "base/system.hpp"

namespace regrad {
namespace {

int thisProcess() { return system::forkDepth() + 1; }

}  // namespace

bool SessionMutex::try_lock() {
  int free = 0;
  if (!takenIn_.compare_exchange_strong(free, thisProcess())) return false;
  holder_ = std::this_thread::get_id();
  return true;
}

void SessionMutex::lock() {
  while (!try_lock()) {
    const int process = takenIn_;
    if (process == 0) continue;
    require(process == thisProcess(),
            "another thread was using this session when the process forked, so its state may be "
            "half changed; fork between its calls, or make a new session");
    require(holder_ != std::this_thread::get_id(),
            "this session is called from inside one of its own calls, as by a schedule or a signal "
            "handler; wait until that call returns");
    takenIn_.wait(process);
  }
}

void SessionMutex::unlock() {
  holder_ = std::thread::id();
  takenIn_ = 0;
  takenIn_.notify_one();
}

bool SessionMutex::takeIfAbandoned() {
  int process = takenIn_;
  if (process == 0 || process == thisProcess() ||
      !takenIn_.compare_exchange_strong(process, thisProcess())) {
    return false;
  }
  holder_ = std::this_thread::get_id();
  return true;
}

}  // namespace regrad
