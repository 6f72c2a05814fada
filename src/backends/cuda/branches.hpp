#pragma once

#include "backends/cuda/queue.hpp"
#include "backends/cuda/stream_assignment.hpp"
#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// Streams that branch off a queue's while it is captured, so that the graph orders only the steps
/// that depend on each other. The GPU must be current.
class Branches {
 public:
  /// Before the capture. `steps` has the memory that each step uses.
  Branches(const Context& context, Queue& queue, std::span<const std::vector<Access>> steps);

  /// During it. Calls enqueue(step, stream) for each step in turn.
  void run(FunctionRef<void(size_t, Handle)> enqueue) const;

 private:
  std::vector<Assignment> assignments_;
  std::vector<Handle> streams_;  ///< the first is the queue's own
  std::vector<Owned> ends_;      ///< of the steps that are awaited
  Owned junction_;
};

}  // namespace regrad::backends::cuda
