#include "system.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>

namespace regrad::cli {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<bool> interrupted = false;

}  // namespace

std::optional<int> terminalColumns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::error_code tryNewFileIn(const std::filesystem::path& folder) {
  std::string probe = folder / ".regrad-XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) return {errno, std::generic_category()};
  close(descriptor);
  unlink(probe.c_str());
  return {};
}

void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool wasInterrupted() { return interrupted; }

}  // namespace regrad::cli
