#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "regrad/model.hpp"

// What the command and the Python package must know of folders of models.

#pragma GCC visibility push(default)
namespace regrad::detail {

/// The tokenizer's and the settings' files that a folder may have, relative to it.
const std::vector<std::string>& settings_files();

struct SourceChoice {
  std::vector<std::string> files;  ///< that `load` would read, or that `save` would update
  std::string note;                ///< where there are others, which was taken and how to choose
};
/// Of a folder that has its settings, and would have these `files` too. `wanted` is one of those,
/// or is empty. `name` is what the user calls the folder.
SourceChoice choose_in_source(const std::filesystem::path& folder,
                              const std::vector<std::string>& files, const std::string& wanted,
                              const std::string& name);
/// That note, for a folder as it is. It is empty for a file.
std::string note_on_source(const std::filesystem::path& path);

/// Saves what `edit` makes of the model; in a folder, of each of its files.
void save_edited(const Model& model, const std::filesystem::path& path,
                 const std::function<Model(const Model&)>& edit);
/// Whether `save` would write a folder there.
bool saves_folder(const Model& model, const std::filesystem::path& path);

}  // namespace regrad::detail
#pragma GCC visibility pop
