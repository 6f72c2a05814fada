#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

// What the command needs of an operating system.

namespace regrad::cli {

/// Those of `main` after the program's name, in UTF-8.
std::vector<std::string> argumentsOf(int count, char** words);

/// The width of the terminal that standard error goes to, if it goes to one; 0 if it is unknown.
std::optional<int> terminalColumns();

bool outputIsTerminal();

/// The command of the Python package, after an argument to print if there is none.
/// Python would also import from the current folder, which may hold anyone's files.
constexpr const char* kPythonCommand = R"(
import importlib.util, sys
sys.path = [folder for folder in sys.path if folder]
if not importlib.util.find_spec("regrad"): sys.exit(sys.argv[1])
from regrad.__main__ import main
sys.exit(main(sys.argv[2:])))";

/// Replaces the process by the command of the Python package, in the Python beside this program, or
/// else that of the PATH. That prints `refusal` if it lacks the package. Returns where there is no
/// such Python.
void handOverToPython(const std::vector<std::string>& arguments, const std::string& refusal);

/// Why `folder` does not take new files, if it does not.
std::error_code tryNewFileIn(const std::filesystem::path& folder);

/// Keeps the files that are opened later from taking the place of a closed standard stream, and so
/// from getting what is printed.
void reserveStandardStreams();

/// From now on, writing to a pipe that nobody reads fails, and does not end the process.
void surviveClosedPipes();

/// From now on SIGINT, SIGTERM and SIGHUP only set `wasInterrupted`. A second of the first two
/// kinds ends the process as usual. Under nohup, SIGHUP stays ignored.
void catchInterrupts();
bool wasInterrupted();

}  // namespace regrad::cli
