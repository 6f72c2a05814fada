#include "../system.hpp"

#include <fcntl.h>
#include <io.h>
#include <windows.h>
// windows.h comes first.
#include <shellapi.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <random>

namespace regrad::cli {
namespace {

// The handler of Ctrl-C can reach nothing but a global.
std::atomic<bool> interrupted = false;

/// Windows calls it on a thread of its own. Where it returns false, the process ends.
BOOL WINAPI onConsoleEvent(DWORD event) {
  const bool isFirst = !interrupted.exchange(true);
  if (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) return isFirst;
  Sleep(INFINITE);  // a closed window leaves the process some seconds, but only until this returns
  return TRUE;
}

}  // namespace

// Those that `main` gets have lost the letters that the system's code page lacks.
std::vector<std::string> argumentsOf(int /*count*/, char** /*words*/) {
  int count = 0;
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(std::filesystem::path(words[i]).string());
  LocalFree(words);
  return arguments;
}

std::optional<int> terminalColumns() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(GetStdHandle(STD_ERROR_HANDLE), &screen)) return std::nullopt;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

bool outputIsTerminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_OUTPUT_HANDLE), &mode);
}

// There is no Python package for Windows.
void handOverToPython(const std::vector<std::string>& /*arguments*/,
                      const std::string& /*refusal*/) {}

std::error_code tryNewFileIn(const std::filesystem::path& folder) {
  const auto probe = folder / (".regrad-" + std::to_string(std::random_device()()));
  const int descriptor = _wopen(probe.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_TEMPORARY, 0600);
  if (descriptor < 0) return {errno, std::generic_category()};
  _close(descriptor);
  return {};
}

// The runtime reserves them itself. But what is printed is UTF-8, with escape sequences, and is to
// reach a file or a pipe as it would on another system.
void reserveStandardStreams() {
  static const UINT earlier = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(earlier); });  // the console outlives the process
  for (const DWORD stream : {STD_OUTPUT_HANDLE, STD_ERROR_HANDLE}) {
    if (DWORD mode = 0; GetConsoleMode(GetStdHandle(stream), &mode)) {
      SetConsoleMode(GetStdHandle(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
  }
  for (FILE* stream : {stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
}

void surviveClosedPipes() {}  // every process does

void catchInterrupts() { SetConsoleCtrlHandler(onConsoleEvent, TRUE); }

bool wasInterrupted() { return interrupted; }

}  // namespace regrad::cli
