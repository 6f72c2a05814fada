#pragma once

#include <cstdint>
#include <filesystem>

namespace regrad {

/// As std::filesystem::absolute, which under MinGW loses the server of a network path.
std::filesystem::path absolutePath(const std::filesystem::path& path);

/// Absolute, and with all symbolic links followed, also one to a file that is not there yet.
std::filesystem::path resolved(const std::filesystem::path& path);

/// Whether two paths lead to one file, under any spelling or link, or would once it is written.
bool isSameFile(const std::filesystem::path& a, const std::filesystem::path& b);

/// A number that changes when the file is written or replaced.
uint64_t versionOf(const std::filesystem::path& path);

}  // namespace regrad
