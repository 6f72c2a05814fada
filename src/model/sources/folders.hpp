#pragma once

#include "base/function_ref.hpp"
#include "model/sources/layout.hpp"

// A model as the files that it came as.

namespace regrad {

struct ModelFiles {
  /// By their names in the folder.
  std::map<std::filesystem::path, Model> models;
  /// Other exports of its decoder, which cannot be given its weights.
  std::vector<std::string> leftOut{};
};
ModelFiles filesOf(const Model& model);

/// The names of all that saving the model to a folder may write there.
struct FolderNames {
  std::vector<std::string> models, settings;
};
/// Throws if the folder holds another model, with which this one would be mixed up.
FolderNames namesIn(const std::filesystem::path& folder, const Model& model);

/// Saves what `edit` makes of each file. Returns what the user should be told.
std::vector<std::string> saveFolder(const Model& model, const std::filesystem::path& folder,
                                    FunctionRef<Model(const Model&)> edit);

}  // namespace regrad
