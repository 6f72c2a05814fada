#pragma once

#include <array>
#include <string>

#include "base/kernel.hpp"

namespace regrad::bench {

/// The command line: [threads] [text that a case's name must contain]
struct Options {
  Options(int argc, char** argv);

  bool selects(const std::string& name) const { return name.find(filter) != std::string::npos; }

  int threads = 1;
  std::string filter;
};

struct Timing {
  double seconds;
  double peak;  ///< multiply-adds a second on the same threads

  double percentOfPeak(double multiplyAdds) const { return 100 * multiplyAdds / seconds / peak; }
};

/// The best of many runs of a kernel, on two inputs and one output of the given sizes. The peak is
/// measured in turns with it, so that both see the same clock speed and the same neighbours.
Timing measure(const Kernel& kernel, const std::array<int64_t, 3>& floats, ThreadPool& pool);

}  // namespace regrad::bench
