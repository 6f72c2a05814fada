#pragma once

#include <sys/stat.h>

#include <ctime>
#include <filesystem>

// What posix/ needs, and Linux and macOS each do in a way of their own.

namespace regrad::system {

timespec modifiedAt(const struct stat& status);
/// The last change of the contents, the name or the links.
timespec changedAt(const struct stat& status);

/// A file that has no name until it is whole, so that a kill leaves nothing behind; or -1 where
/// the system cannot make one, or could not name it.
int openNameless(const std::filesystem::path& folder);
/// Names a nameless file, and leaves any other as it is.
bool giveName(int descriptor, const std::filesystem::path& path);
/// Returns once the file would outlast a loss of power.
bool syncFile(int descriptor);

/// Whether two resolved paths name one file, which need not be there yet.
bool isSameName(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace regrad::system
