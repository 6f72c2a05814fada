#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "regrad/dataset.hpp"

namespace regrad::cli {

/// What only a Python library can do. The native program has none of them, and so hands over to
/// the Python beside it when a call needs one.
struct Hooks {
  std::function<DataFrame(const std::filesystem::path&)> read_parquet{};
};

/// Runs the `regrad` command, and returns its exit status.
int runCommand(const std::vector<std::string>& arguments, const Hooks& hooks = {});

}  // namespace regrad::cli
