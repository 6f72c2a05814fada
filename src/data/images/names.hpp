#pragma once

#include <string>

// What the names of folders and files say of their contents.

namespace regrad::data {

struct FolderName {
  enum class Split { none, training, validation, test };
  enum class Role { none, images, masks };

  /// "Train", "val2017", "seg_test" and "training-masks" all name splits.
  explicit FolderName(const std::string& name);

  Split split = Split::none;
  Role role = Role::none;
  std::string rest;  ///< the letters that say neither, which the splits of one data set share
};

/// What the stems of an image and of its mask share, as "img_7" and "7_mask" do.
std::string stemWithoutRole(const std::string& stem);

}  // namespace regrad::data
