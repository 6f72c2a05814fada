#pragma once

#include <filesystem>
#include <optional>

#include "regrad/generator.hpp"

namespace regrad::generate {

/// What the files beside a model say of generating from it.
struct Settings {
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
};

struct Source {
  Model decoder;
  /// For the first tokens, where the decoder was exported only for those that follow a cache.
  std::optional<Model> opener{};
  std::optional<Model> encoder{};
  Settings settings{};
};

/// From a folder, or from a decoder's file and what lies beside it.
Source readSource(const std::filesystem::path& path);

}  // namespace regrad::generate
