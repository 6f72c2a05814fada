#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "regrad/training.hpp"

namespace regrad {

/// What an adapter_config.json says of the adapters' arithmetic. Which modules have them is left to
/// the tensors.
class PeftConfig {
 public:
  /// Throws on each setting under which an adapter is more than scale B A.
  explicit PeftConfig(const std::filesystem::path& path);

  /// The rank, alpha and dropout of a module, or with "" of those that no pattern names.
  LoRA of(const std::string& module) const;

 private:
  /// Regular expressions, of which the first that matches counts.
  using Patterns = std::vector<std::pair<std::string, double>>;

  double rank_, alpha_, dropout_;
  bool isRankStabilised_;
  Patterns ranks_, alphas_;
};

}  // namespace regrad
