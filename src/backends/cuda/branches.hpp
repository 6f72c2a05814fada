#pragma once

#include "backends/cuda/gpu.hpp"
#include "backends/cuda/lanes.hpp"

namespace regrad::backends::cuda {

/// Streams that branch off one that is being captured, so that the graph orders only the steps that
/// depend on each other. The GPU must be current.
class Branches {
 public:
  /// Before the capture. `steps` has the memory that each step uses.
  Branches(Gpu& gpu, std::span<const std::vector<Access>> steps);

  /// During it. Calls enqueue(step, stream) for each step in turn.
  void run(Handle trunk, FunctionRef<void(size_t, Handle)> enqueue) const;

 private:
  std::vector<Turn> turns_;
  std::vector<Owned> streams_;  ///< of all lanes but the first, which is the trunk
  std::vector<Owned> ends_;     ///< of the steps that are awaited
  Owned junction_;
};

}  // namespace regrad::backends::cuda
