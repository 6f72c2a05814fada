#include "backends/backends.hpp"

#include "base/thread_pool.hpp"

namespace regrad::backends {

std::unique_ptr<plan::Backend> open(const std::string& device, std::optional<int> threads) {
  require(threads.value_or(1) >= 1, "threads must be at least 1, not {}", threads.value_or(1));
  if (device == "cpu") return cpu(threads ? *threads : availableCores());
  if (device.starts_with("cuda")) return nvidiaGpu(device, threads ? *threads : availableCores());
  if (device == "reference") return reference();
  fail("there is no device '{}'; the devices are 'cpu', 'cuda' and 'reference'", device);
}

}  // namespace regrad::backends
