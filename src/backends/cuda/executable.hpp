#pragma once

#include "backends/cuda/pool.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/work.hpp"
#include "plan/backend.hpp"

namespace regrad::backends::cuda {

/// What the plans of one session share. The GPU must be current.
class Resources {
 public:
  explicit Resources(Gpu& gpu) : queue(gpu), context(gpu), pool(std::make_shared<Pool>(gpu)) {}

  /// For the plans themselves, and so not from the pool.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  /// The arena, grown to at least `bytes`. Growing loses its contents.
  std::byte* arena(size_t bytes);
  /// A constant's copy on the GPU. Plans for different shapes share it while one of them lives.
  std::shared_ptr<std::byte> constant(const void* data, size_t bytes);

  Queue queue;
  Context context;
  std::shared_ptr<Pool> pool;

 private:
  std::shared_ptr<std::byte> arena_;
  size_t arenaBytes_ = 0;
  std::map<std::pair<const void*, size_t>, std::weak_ptr<std::byte>> constants_;
};

/// Compiles the plan's kernels, and puts its constants on the GPU.
std::unique_ptr<plan::Executable> makeExecutable(Resources& resources, const plan::Plan& plan);

}  // namespace regrad::backends::cuda
