#pragma once

#include <memory>
#include <vector>

#include "ir/graph.hpp"

namespace regrad {

struct Runtime;

/// Runs the loops that no one plan can: those whose bodies have a branch, a host call, or a size
/// that depends on data. Each becomes a host call, which runs the segments of its body trip by
/// trip.
class HostLoops {
 public:
  /// `values`, with such calls, which borrow this. The `given` values are taken as they are.
  Values replace(Runtime& runtime, const Values& values, const Values& given);

 private:
  class Loop;
  std::vector<std::shared_ptr<Loop>> loops_;
};

}  // namespace regrad
