#pragma once

#include <filesystem>
#include <optional>
#include <system_error>

// What the command needs of an operating system.

namespace regrad::cli {

/// The width of the terminal that standard error goes to, if it goes to one.
std::optional<int> terminalColumns();

/// Why `folder` does not take new files, if it does not.
std::error_code tryNewFileIn(const std::filesystem::path& folder);

/// The first SIGINT or SIGTERM from now on only sets `wasInterrupted`. A second one ends the
/// process as usual.
void catchInterrupts();
bool wasInterrupted();

}  // namespace regrad::cli
