#pragma once

#include "backends/cuda/gpu.hpp"

namespace regrad::backends::cuda {

/// A session's stream, and the pinned memory through which it trades with the host. The GPU must be
/// current.
class Queue {
 public:
  explicit Queue(Gpu& gpu);

  Handle stream() const { return stream_.get(); }

  /// Further streams for a capture. They last, since cuDNN's handle remembers the one it last used.
  Handle branch(size_t number);

  /// `from` is free again on return, while earlier work may still be running.
  void upload(void* to, const void* from, size_t bytes);
  /// Only within the `downloads` of `finish`.
  void download(void* to, const void* from, size_t bytes);
  /// Waits once for all that is queued, and for the downloads.
  void finish(FunctionRef<void()> downloads);

 private:
  struct Download {
    void* to;
    const std::byte* from;
    size_t bytes;
  };

  /// Pinned memory that no copy is using.
  std::byte* stage(size_t bytes);
  void drain();

  Gpu& gpu_;
  Owned stream_;
  std::vector<Owned> branches_;
  std::shared_ptr<std::byte> pinned_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  std::vector<Download> downloads_;
};

}  // namespace regrad::backends::cuda
