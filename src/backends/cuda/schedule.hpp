#pragma once

#include "backends/cuda/stream_assignment.hpp"
#include "backends/cuda/work.hpp"

namespace regrad::backends::cuda {

/// A primitive that has no kernel here. Its plain loops run on copies.
struct HostStep {
  Kernel kernel;
  std::vector<Array> inputs, outputs;
  Origin origin;
};

/// Work that the GPU runs with no word from the host, or else one step on the host.
struct Segment {
  bool updates;
  std::shared_ptr<const HostStep> host{};
  /// These three are in the order of launching.
  std::vector<Work> works{};
  std::vector<std::vector<Access>> accesses{};
  std::vector<std::vector<size_t>> steps{};  ///< of the plan, that each has a part in
};

/// What the GPU does for a plan. Its arena holds the plan's tensors, and then scratch memory.
struct Schedule : Tables {
  /// The kernels are written, but not yet compiled.
  Schedule(Context& context, const plan::Plan& plan);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  std::vector<Segment> segments;
  size_t arenaBytes;
  size_t resultAsserts = 0;  ///< the others belong to the updates
};

}  // namespace regrad::backends::cuda
