#pragma once

#include <filesystem>

namespace regrad {

/// Absolute, and with all symbolic links followed, also one to a file that is not there yet.
std::filesystem::path resolved(const std::filesystem::path& path);

/// Whether two paths lead to one file, under any spelling or link, or would once it is written.
bool isSameFile(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace regrad
