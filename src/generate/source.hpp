#pragma once

#include <filesystem>
#include <optional>

#include "model/sources/settings.hpp"
#include "regrad/generator.hpp"

namespace regrad::generate {

struct Source {
  Model decoder;
  /// For the first tokens, where the decoder was exported only for those that follow a cache.
  std::optional<Model> opener{};
  std::optional<Model> encoder{};
  Settings settings{};
  std::optional<std::filesystem::path> folder{};  ///< that those are from
};

/// From a folder, or from a decoder's file and what lies beside it.
Source readSource(const std::filesystem::path& path);
/// The same with the weights of `model`, which may have changed since it was loaded.
Source sourceOf(const Model& model);

}  // namespace regrad::generate
