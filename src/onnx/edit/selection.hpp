#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

bool matchesGlob(const std::string& glob, const std::string& name);

/// Finds weights by their own names, or by globs over those and the nodes that use them.
class WeightMatcher {
 public:
  /// `kind` says in errors what the candidates are: "weight".
  WeightMatcher(const File& file, std::vector<std::string> candidates, std::string kind);

  /// May be empty.
  std::set<std::string> find(const std::string& entry);
  /// Throws on an entry that matches nothing.
  std::set<std::string> match(const std::vector<std::string>& entries, std::string_view option);

 private:
  const File& file_;
  std::vector<std::string> candidates_;
  std::string kind_;
  std::map<std::string, std::vector<std::string>> users_;
};

/// The initializers to train: those that `train` names, or else the default ones, less those that
/// `freeze` names. An entry is any initializer's own name, or a glob over the default weights and
/// the nodes that use them; in `freeze`, over all initializers. Throws on an entry that matches
/// nothing, and where nothing is left.
std::vector<std::string> selectWeights(const File& file,
                                       const std::optional<std::vector<std::string>>& train,
                                       const std::vector<std::string>& freeze);

/// The weights among `held`, which a stored run trained, for a session that takes up that run.
/// Releases differ in their defaults, so this throws only where the options must have differed.
std::vector<std::string> resumedWeights(const File& file,
                                        const std::optional<std::vector<std::string>>& train,
                                        const std::vector<std::string>& freeze,
                                        const std::set<std::string>& held);

}  // namespace regrad::onnx
