#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

namespace regrad {

namespace fs = std::filesystem;

/// Gives each test a folder.
class Files : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  fs::path put(const fs::path& name, const std::string& text) const {
    const fs::path path = folder_ / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
    return path;
  }

  const fs::path folder_ =
      fs::temp_directory_path() / ("regrad-files-" + std::to_string(std::random_device()()));
};

}  // namespace regrad
