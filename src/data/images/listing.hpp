#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "base/image.hpp"

// The image files in folders.

namespace regrad::data {

using Paths = std::vector<std::filesystem::path>;

bool isNamedAsImage(const std::filesystem::path& path);

/// What a folder holds, sorted, and without what systems leave there.
struct Entries {
  explicit Entries(const std::filesystem::path& folder);

  Paths folders;           ///< with an image of any format, at any depth
  bool hasImages = false;  ///< beside those
  Paths others;            ///< all but `folders`
};

/// The files below some folders.
struct Listing {
  void add(const std::filesystem::path& folder, int depth = 0);

  bool (*leavesOut)(const std::filesystem::path& folder) = nullptr;
  Paths images{};
  std::vector<std::string> unsupported{};  ///< images by their ending or contents, but not of ours
  std::vector<std::string> skipped{};      ///< those, and what is no image
};

/// An error names the file.
Image readImage(const std::filesystem::path& path);

/// Calls `work` for 0 to count - 1 on several threads. Throws the first error in that order.
void forEachFile(int64_t count, std::optional<int> threads, FunctionRef<void(int64_t)> work);

}  // namespace regrad::data
