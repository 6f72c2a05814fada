#include "../system.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "program.hpp"

namespace regrad::cli {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<bool> interrupted = false;

}  // namespace

std::vector<std::string> argumentsOf(int count, char** words) { return {words + 1, words + count}; }

std::optional<int> terminalColumns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col;
}

bool outputIsTerminal() { return isatty(STDOUT_FILENO) != 0; }

void handOverToPython(const std::vector<std::string>& arguments, const std::string& refusal) {
  const std::filesystem::path called = programAsCalled();
  std::error_code ignored;
  // `pip install --user` puts the program where there is no Python, so the last is that of the
  // PATH.
  for (const std::filesystem::path& program :
       {called, canonical(called, ignored), std::filesystem::path()}) {
    std::vector<std::string> words = {program.parent_path() / "python3", "-c", kPythonCommand,
                                      refusal};
    words.insert(words.end(), arguments.begin(), arguments.end());
    std::vector<char*> pointers(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
    if (program.has_parent_path() || program.empty()) execvp(pointers[0], pointers.data());
  }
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
