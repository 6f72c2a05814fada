#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "regrad/dataset.hpp"
#include "regrad/generator.hpp"

namespace regrad::cli {

/// A model's place on this machine, and what to tell the user of how it was chosen.
struct LocalSource {
  std::string path;
  std::string note;
};

struct GenerateCall {
  std::string model;
  std::optional<std::string> prompt;  ///< without one, it chats, or reads standard input
  std::optional<std::string> system;
  GenerateOptions sampling;
  std::vector<std::string> stop;
  bool raw = false;
  std::optional<int> threads;
  std::string device = "cpu";
  bool json = false;
};

/// What only a Python library can do. The native program has none of them, and so hands over to
/// the Python beside it when a call needs one.
struct Hooks {
  std::function<DataFrame(const std::filesystem::path&)> read_parquet{};
  std::function<LocalSource(const std::string&)> download{};  ///< from hf://
  decltype(TextOptions::open_tokenizer) open_tokenizer{};
  /// Is also given the way to print text that a terminal must not obey.
  std::function<void(const GenerateCall&, const std::function<void(const std::string&)>&)>
      generate{};
};

/// Runs the `regrad` command, and returns its exit status.
int runCommand(const std::vector<std::string>& arguments, const Hooks& hooks = {});

}  // namespace regrad::cli
