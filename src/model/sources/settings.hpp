#pragma once

#include <filesystem>
#include <optional>

#include "regrad/text.hpp"

namespace regrad {

/// What the files beside a model say of it.
struct Settings {
  std::string modelType{};  ///< as transformers has it: "llama"
  bool hasEncoder = false;
  double temperature = 0;
  double topP = 1;
  int64_t topK = 0;
  double repetitionPenalty = 1;
  Tokens stop{};
  std::optional<int64_t> context{};
  /// From so many tokens on, the model treats all positions differently.
  std::optional<int64_t> longFrom{};
  std::optional<int64_t> startToken{};   ///< that a decoder begins with, after an encoder
  std::optional<int64_t> forcedToken{};  ///< that it must choose first
  std::optional<int64_t> pad{};
  /// Which token's state is a text's embedding, if it is not the mean of all.
  bool poolsFirst = false;
  bool poolsLast = false;
  std::vector<std::string> classes{};
};

Settings settingsIn(const std::filesystem::path& folder);

/// The decoder's file as genai_config.json names it, or "".
std::string decoderNamedIn(const std::filesystem::path& folder);
/// The text of a config.json, with these as the model's classes.
std::string configWithClasses(const std::filesystem::path& config,
                              const std::vector<std::string>& classes);

}  // namespace regrad
