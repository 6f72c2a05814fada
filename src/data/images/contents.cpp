#include "data/images/contents.hpp"

#include <algorithm>
#include <set>

#include "data/images/names.hpp"
#include "data/images/pairs.hpp"
#include "data/labels.hpp"
#include "data/text.hpp"

namespace regrad::data {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kNoSplits = "none";

FolderName nameOf(const fs::path& folder) { return FolderName(folder.filename().string()); }

std::string listOf(const Paths& paths) {
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const fs::path& path : paths) names.push_back(path.filename().string());
  return quotedList(names);
}

template <class Test>
Paths foldersWhere(Paths folders, const Test& test) {
  std::erase_if(folders, [&](const fs::path& folder) { return !test(nameOf(folder)); });
  return folders;
}

/// Whether two names differ by the split alone. "bullet_train" and "test_tube" do not.
bool areSplits(const Paths& folders) {
  std::map<std::string, FolderName::Split> seen;
  return std::ranges::any_of(folders, [&](const fs::path& folder) {
    const FolderName name = nameOf(folder);
    return name.split != FolderName::Split::none &&
           seen.try_emplace(name.rest, name.split).first->second != name.split;
  });
}

/// Whether a folder is named for masks, and lies beside one that is named for images or a split.
bool holdsMasks(const fs::path& folder) {
  const auto mayHoldImages = [](const fs::path& other) {
    const FolderName name = nameOf(other);
    return name.role == FolderName::Role::images ||
           (name.role == FolderName::Role::none && name.split != FolderName::Split::none);
  };
  return nameOf(folder).role == FolderName::Role::masks &&
         std::ranges::any_of(Entries(folder.parent_path()).folders, mayHoldImages);
}

class FolderSearch {
 public:
  FolderSearch(const DatasetOptions& options, std::vector<std::string>& notes)
      : options_(options), notes_(notes), split_(options.images.split) {}

  FolderContents run(const fs::path& folder) {
    FolderContents contents = search(folder);
    require(split_.empty() || split_ == kNoSplits || !taken_.empty(), "it has no split '{}'",
            split_);
    if (!taken_.empty()) {
      notes_.push_back(fmt::format("of the splits, taking {}{}", quotedList(taken_, 3),
                                   left_.empty() ? "" : " and leaving " + quotedList(left_, 3)));
    }
    accountForOthers();
    return contents;
  }

  Paths everyImage(const fs::path& folder) {
    Listing listing{.leavesOut = holdsMasks};
    listing.add(folder);
    const Paths& images = listing.images;
    unsupported_ = listing.unsupported;
    skipped_ = listing.skipped;
    require(!images.empty() || !unsupported_.empty(), "it holds no images");
    if (images.empty()) refuse(unsupported_, 0);
    found_ = images.size();
    accountForOthers();
    return images;
  }

 private:
  void accountForOthers() {
    // One stray file is no reason to stop.
    if (unsupported_.size() > 1 && 20 * unsupported_.size() > found_ + unsupported_.size()) {
      refuse(unsupported_, found_);
    }
    if (!skipped_.empty()) notes_.push_back("not using " + quotedList(skipped_, 3));
  }

  FolderContents search(const fs::path& folder) {
    const Entries entries(folder);
    for (const fs::path& other : entries.others) skipped_.push_back(other.string());
    require(!entries.folders.empty(),
            "expected a folder of images for each class, as in cat/1.jpg, or the folders images "
            "and masks{}",
            taken_.empty() ? "" : fmt::format(", in '{}'", folder.string()));
    const Paths split = chooseSplit(entries.folders);
    if (split.size() == 1) {
      split_.clear();
      return search(split[0]);
    }
    if (split.empty() && areKnownClasses(entries.folders)) return withClasses(entries.folders);
    const Paths& folders = split.empty() ? entries.folders : split;
    if (const Paths pair = imagesAndMasks(folders); !pair.empty()) {
      for (const fs::path& other : folders) {
        if (std::ranges::count(pair, other) == 0) skipped_.push_back(other.string());
      }
      if (!split.empty()) split_.clear();
      return withMasks(pair[0], pair[1]);
    }
    if (folders.size() == 1) requireNoEmptyMasks(folders[0], entries.others);
    if (split_ == kNoSplits) return withClasses(folders);
    if (folders.size() == 1 && !Entries(folders[0]).hasImages) {
      notes_.push_back(fmt::format("taking '{}', which holds all the images", folders[0].string()));
      const FolderName::Split only = nameOf(folders[0]).split;
      if (only != FolderName::Split::none && only == FolderName(split_).split) split_.clear();
      return search(folders[0]);
    }
    requireNoLikelySplits(folders);
    return withClasses(folders);
  }

  /// The folder of the split that is wanted, or those of its images and masks. None, unless these
  /// are splits.
  Paths chooseSplit(const Paths& folders) {
    using enum FolderName::Split;
    if (split_ == kNoSplits) return {};
    const auto named = std::ranges::find(folders, fs::path(split_), &fs::path::filename);
    Paths chosen = named != folders.end() ? Paths{*named} : Paths();
    const bool isHeldOut = split_.empty() && options_.images.held_out;
    const auto wanted = !split_.empty() ? FolderName(split_).split
                        : isHeldOut     ? validation
                                        : training;
    if (wanted != none && areSplits(folders)) {
      Paths all =
          foldersWhere(folders, [&](const FolderName& name) { return name.split == wanted; });
      if (all.empty() && isHeldOut) {
        all = foldersWhere(folders, [](const FolderName& name) { return name.split == test; });
      }
      if (const Paths pair = imagesAndMasks(all); !pair.empty()) chosen = pair;
      if (chosen.empty()) {
        // "train" goes before "train_extra".
        const Paths plain =
            foldersWhere(all, [](const FolderName& name) { return name.rest.empty(); });
        chosen = plain.empty() ? all : plain;
        require(
            chosen.size() == 1,
            "'{}' holds the splits {}, and {} of them is for {}; name one with split= or --split",
            folders[0].parent_path().string(), listOf(folders),
            chosen.empty() ? "none" : "more than one",
            wanted == training ? "training"
            : wanted == test   ? "testing"
                               : "validation");
      }
    }
    for (const fs::path& folder : chosen.empty() ? chosen : folders) {
      (std::ranges::count(chosen, folder) > 0 ? taken_ : left_).push_back(folder.string());
    }
    return chosen;
  }

  bool areKnownClasses(const Paths& folders) const {
    std::set<std::string> known;
    for (const std::string& name : options_.classes) known.insert(folded(name));
    return std::ranges::all_of(folders, [&](const fs::path& folder) {
      return known.contains(folded(folder.filename().string()));
    });
  }

  /// Those two folders, or none.
  Paths imagesAndMasks(const Paths& folders) const {
    using enum FolderName::Role;
    constexpr size_t kFewFolders = 4;  // among more, "photo" and "mask" are classes
    const bool segments = !options_.targets.empty() && options_.targets[0].shape.size() > 2;
    if (!segments && folders.size() > kFewFolders) return {};
    const Paths ofMasks =
        foldersWhere(folders, [](const FolderName& name) { return name.role == masks; });
    Paths ofImages =
        foldersWhere(folders, [](const FolderName& name) { return name.role == images; });
    if (ofImages.empty()) {
      // Any name will do for a model that predicts pixels, and so will "train" by "train_masks".
      ofImages = foldersWhere(folders, [&](const FolderName& name) {
        return name.role == none &&
               (segments || (ofMasks.size() == 1 && name.split != FolderName::Split::none &&
                             name.split == nameOf(ofMasks[0]).split));
      });
    }
    if (ofImages.empty() || ofMasks.empty()) return {};
    require(ofImages.size() == 1 && ofMasks.size() == 1,
            "expected one folder of images and one of masks, not {} and {}; if these are classes, "
            "name them with classes= or --labels",
            listOf(ofImages), listOf(ofMasks));
    return {ofImages[0], ofMasks[0]};
  }

  /// Or else "images", beside boxes or polygons in text files, would be the one class.
  void requireNoEmptyMasks(const fs::path& only, const Paths& others) const {
    if (options_.targets.empty() || nameOf(only).role != FolderName::Role::images) return;
    for (const fs::path& other : others) {
      require(nameOf(other).role != FolderName::Role::masks || other.has_extension(),
              "'{}' holds no masks; a mask is an image, such as a PNG file", other.string());
    }
  }

  /// Splits whose names say nothing are few, and have the same subfolders. But so may classes.
  void requireNoLikelySplits(const Paths& folders) const {
    constexpr size_t kMostSplits = 10;
    const auto refuseIf = [&](bool isLikely, const fs::path& folder) {
      if (!isLikely) return;
      fail(
          "{} may be classes, or the splits of a data set; take one with split='{}' or --split, "
          "or pass split='none' if they are classes",
          listOf(folders), folder.filename().string());
    };
    const int64_t count =
        options_.targets.empty() ? 0 : classCount(options_.targets[0]).value_or(0);
    std::set<fs::path> seen;
    for (const fs::path& folder : folders) {
      const FolderName name = nameOf(folder);
      const bool isTraining = name.split == FolderName::Split::training && name.rest.empty();
      if (!isTraining && folders.size() > kMostSplits) continue;
      const Entries inner(folder);
      if (inner.hasImages || areSplits(inner.folders)) continue;
      refuseIf(isTraining && !inner.folders.empty(), folder);
      int shared = 0;
      for (const fs::path& each : inner.folders)
        shared += seen.insert(each.filename()).second ? 0 : 1;
      const bool fitsModel = count == std::ssize(folders) && count != std::ssize(inner.folders);
      refuseIf(shared > 1 && !fitsModel, folders[0]);
    }
  }

  FolderContents withClasses(const Paths& folders) {
    FolderContents contents;
    for (const fs::path& folder : folders) {
      const Paths images = imagesIn(folder).second;
      contents.images.insert(contents.images.end(), images.begin(), images.end());
      contents.classes.resize(contents.images.size(), folder.filename().string());
    }
    return contents;
  }

  FolderContents withMasks(const fs::path& ofImages, const fs::path& ofMasks) {
    const auto [imageRoot, images] = imagesIn(ofImages);
    if (options_.targets.empty()) return {.images = images};
    const auto [maskRoot, masks] = imagesIn(ofMasks);
    FolderContents contents{.images = images, .masks = masksOf(images, imageRoot, masks, maskRoot)};
    notes_.push_back(fmt::format("the images of '{}' have their masks in '{}'", imageRoot.string(),
                                 maskRoot.string()));
    const std::set<fs::path> used(contents.masks.begin(), contents.masks.end());
    for (const fs::path& mask : masks) {
      if (!used.contains(mask)) skipped_.push_back(mask.string());
    }
    return contents;
  }

  /// The folder itself, or the wanted one of the splits that it holds, and the images below that.
  std::pair<fs::path, Paths> imagesIn(fs::path folder) {
    const Entries entries(folder);
    if (const Paths split = chooseSplit(entries.folders); split.size() == 1) {
      for (const fs::path& other : entries.others) skipped_.push_back(other.string());
      folder = split[0];
    }
    Listing listing;
    listing.add(folder);
    if (listing.images.empty()) refuse(listing.unsupported, 0);
    found_ += listing.images.size();
    unsupported_.insert(unsupported_.end(), listing.unsupported.begin(), listing.unsupported.end());
    skipped_.insert(skipped_.end(), listing.skipped.begin(), listing.skipped.end());
    return {folder, std::move(listing.images)};
  }

  [[noreturn]] static void refuse(const std::vector<std::string>& unsupported, size_t others) {
    fail(
        "{} of {} images have a format or an ending that is not supported: {}; convert them to "
        "JPEG or PNG, or move them away",
        unsupported.size(), unsupported.size() + others, quotedList(unsupported, 3));
  }

  const DatasetOptions& options_;
  std::vector<std::string>& notes_;
  std::string split_;  ///< the option, until the search has gone into that split
  std::vector<std::string> taken_, left_, skipped_, unsupported_;
  size_t found_ = 0;
};

}  // namespace

FolderContents findContents(const fs::path& folder, const DatasetOptions& options,
                            std::vector<std::string>& notes) {
  return FolderSearch(options, notes).run(folder);
}

Paths findImages(const fs::path& path, const DatasetOptions& options,
                 std::vector<std::string>& notes) {
  std::error_code error;
  if (fs::is_directory(path, error)) return FolderSearch(options, notes).everyImage(path);
  require(!error, "{}", error.message());
  return {path};
}

}  // namespace regrad::data
