#include "system.hpp"

#include <fcntl.h>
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
  return size.ws_col;
}

std::error_code tryNewFileIn(const std::filesystem::path& folder) {
  std::string probe = folder / ".regrad-XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) return {errno, std::generic_category()};
  close(descriptor);
  unlink(probe.c_str());
  return {};
}

// Opened for reading, they fail each write as closed ones do.
void reserveStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void surviveClosedPipes() { std::signal(SIGPIPE, SIG_IGN); }

void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);

  // One hang-up may bring several signals: the terminal's, and the shell's.
  action.sa_flags = SA_RESTART;
  struct sigaction earlier{};
  sigaction(SIGHUP, nullptr, &earlier);
  if (earlier.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool wasInterrupted() { return interrupted; }

}  // namespace regrad::cli
