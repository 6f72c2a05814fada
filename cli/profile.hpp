#pragma once

#include <string>

#include "regrad/patterns.hpp"

namespace regrad::cli {

/// The kernels of one node, or of one kind and shape, together.
struct ProfileRow {
  std::string name;
  double forward = 0;  ///< in seconds, as are the next two
  double backward = 0;
  double update = 0;
  double multiply_adds = 0;
  size_t bytes = 0;
  size_t kernels = 0;

  double seconds() const { return forward + backward + update; }
  void add(const KernelReport& kernel);
};

}  // namespace regrad::cli
