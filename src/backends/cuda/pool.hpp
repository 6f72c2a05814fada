#pragma once

#include "backends/cuda/gpu.hpp"

namespace regrad::backends::cuda {

/// Hands out the memory of a session's results, and takes it back from any thread. A block that
/// comes back may still be read on any stream of whoever had it, so it rests until the whole GPU
/// has been waited for. One wait serves all that rest.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  explicit Pool(Gpu& gpu) : gpu_(gpu) {}

  /// The block may outlive the pool.
  std::shared_ptr<std::byte> take(size_t bytes);
  /// Frees all that is not in use.
  void clear();

 private:
  using Blocks = std::multimap<size_t, std::shared_ptr<std::byte>>;

  std::shared_ptr<std::byte> reuse(size_t bytes);
  void takeBack(size_t bytes, std::shared_ptr<std::byte> block);

  Gpu& gpu_;
  std::recursive_mutex mutex_;
  Blocks resting_, ready_;
  size_t idleBytes_ = 0;
};

}  // namespace regrad::backends::cuda
