#pragma once

#include <filesystem>
#include <optional>

#include "regrad/model.hpp"

// Which files of a folder make one model, as ONNX Runtime GenAI, Optimum and Transformers.js lay
// them out. A folder may hold the model in several precisions, and each as several files.

namespace regrad {

/// What a file is among those of one precision, in the order in which training prefers them.
enum class Export { whole, decoder, merged, withPast, encoder };
Export exportOf(const std::filesystem::path& file);

struct FolderLayout {
  std::filesystem::path folder;  ///< that has the settings; the other paths are relative to it
  std::filesystem::path model;
  std::optional<std::filesystem::path> encoder{};
  std::vector<std::filesystem::path> twins{};  ///< other exports of the same decoder
  std::vector<std::string> others{};           ///< the models that are none of these
};

/// Of a folder; or of a file, which is then `model`, and what lies beside it.
FolderLayout layoutOf(const std::filesystem::path& path);
/// Of a folder that is to have these files too.
FolderLayout layoutWith(const std::filesystem::path& folder, std::vector<std::string> files,
                        std::string wanted = "");

struct Provenance {
  FolderLayout layout;
  bool isFolder = false;  ///< whether the user named that, and not a file
};
/// Of the file that the model was loaded from, through any edits; of the decoder, if it has an
/// encoder too; and otherwise of its first part.
std::optional<Provenance> provenanceOf(const onnx::File& file);
std::optional<Provenance> provenanceOf(const Model& model);

bool isFile(const std::filesystem::path& path);
/// Those of `detail::settings_files` that it has.
std::vector<std::string> settingsFilesIn(const std::filesystem::path& folder);

}  // namespace regrad
