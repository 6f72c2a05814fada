#include "base/host.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

namespace regrad {

std::vector<int> allowedCores() {
  std::vector<int> cores;
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

void atExit(std::function<void(int)> handler) {
  struct Entry {
    std::function<void(int)> handler;
    pid_t process;
  };
  const auto call = [](int status, void* pointer) {
    const std::unique_ptr<Entry> entry(static_cast<Entry*>(pointer));
    if (entry->process == getpid()) entry->handler(status);
  };
  on_exit(call, new Entry{std::move(handler), getpid()});
}

}  // namespace regrad
