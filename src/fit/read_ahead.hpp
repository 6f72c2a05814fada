#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#include "regrad/tensor.hpp"

namespace regrad {

/// Makes one batch at a time on a thread of its own. That is kept, since on some systems starting
/// one takes as long as a small step.
class ReadAhead {
 public:
  ReadAhead() = default;
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  bool hasBegun() const { return result_.valid(); }
  /// Drops any earlier read.
  void begin(std::function<Tensors()> read);
  /// Waits for the read that has begun, and throws what it threw.
  Tensors take() { return result_.get(); }
  /// Waits for any read, and forgets it.
  void drop();

 private:
  void post(std::packaged_task<Tensors()> task);

  std::packaged_task<Tensors()> task_;  ///< an empty one ends the thread
  std::atomic<uint32_t> posted_ = 0;
  std::future<Tensors> result_;
  std::thread thread_;
};

}  // namespace regrad
