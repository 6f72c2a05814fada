#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

// What the command needs of an operating system.

namespace regrad::cli {

/// The width of the terminal that standard error goes to, if it goes to one; 0 if it is unknown.
std::optional<int> terminalColumns();

bool outputIsTerminal();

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
