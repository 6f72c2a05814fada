#pragma once

#include "data/images/listing.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

/// The rows of a folder: images, each with a class or each with a mask.
struct FolderContents {
  Paths images;
  std::vector<std::string> classes;
  Paths masks;
};

/// Finds the split that is asked for, and the classes or masks within it. `notes` says what is
/// taken and what is left. Throws where the folder can be understood in two ways.
FolderContents findContents(const std::filesystem::path& folder, const DatasetOptions& options,
                            std::vector<std::string>& notes);

/// The file itself, or the images below a folder, but for the masks beside a folder of images.
Paths findImages(const std::filesystem::path& path, const DatasetOptions& options,
                 std::vector<std::string>& notes);

}  // namespace regrad::data
