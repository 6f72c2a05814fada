#include "data/images/mask_files.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/paths.hpp"
#include "data/images/frame.hpp"

namespace regrad::data {

namespace fs = std::filesystem;

Paths placesOfMasks(const Paths& images, const Paths& roots, const fs::path& folder) {
  Paths places;
  std::map<fs::path, fs::path> owners;
  std::error_code ignored;
  Paths folders;
  std::ranges::copy_if(roots, std::back_inserter(folders),
                       [&](const fs::path& root) { return is_directory(root, ignored); });
  for (const fs::path& image : images) {
    fs::path name = image.filename();
    for (const fs::path& root : folders) {
      const fs::path below = absolutePath(image).lexically_relative(root);
      if (!below.empty() && *below.begin() != "..") name = below;
    }
    const fs::path& place = places.emplace_back(folder / name.replace_extension(".png"));
    const auto [owner, isFree] = owners.emplace(place, image);
    require(isFree, "the masks of '{}' and '{}' would both be '{}'; rename one",
            owner->second.string(), image.string(), place.string());
    require(!exists(symlink_status(place, ignored)),
            "cannot write the mask '{}': there is such a file already; choose another folder",
            place.string());
  }
  return places;
}

void writeMask(const fs::path& path, const TensorView& labels, const fs::path& image,
               const Preprocessing::Images& shown) {
  constexpr uint16_t kUnseen = 255;
  const Image whole = upright(readImage(image));
  const Box box = viewOf(whole, {.height = shown.size[0], .width = shown.size[1]},
                         {.resize = shown.resize}, std::nullopt, 0)
                      .box;
  const auto sources = [](int64_t pixels, double start, double length, int64_t size) {
    Ints all(pixels);
    for (int64_t i = 0; i < pixels; ++i) {
      const double share = (static_cast<double>(i) + 0.5 - start) / length;
      all[i] =
          share >= 0 && share < 1 ? static_cast<int64_t>(share * static_cast<double>(size)) : -1;
    }
    return all;
  };
  const std::span from = labels.values<int64_t>();
  const auto [least, greatest] = std::ranges::minmax(from);
  require(least >= 0 && greatest <= UINT16_MAX, "a mask cannot hold the label {}",
          least < 0 ? least : greatest);
  const int64_t width = labels.shape()[1];
  const Ints columns = sources(whole.width(), box.left, box.width, width);
  Tensor mask(DType::uint16, {whole.height(), whole.width()});
  uint16_t* to = mask.mutable_values<uint16_t>().data();
  for (const int64_t y : sources(whole.height(), box.top, box.height, labels.shape()[0])) {
    for (const int64_t x : columns)
      *to++ = std::min(x, y) < 0 ? kUnseen : static_cast<uint16_t>(from[y * width + x]);
  }
  std::error_code ignored;  // the writer says why
  create_directories(path.parent_path(), ignored);
  FileWriter file(path);
  file.write(encodeLabels(mask));
  file.commit();
}

}  // namespace regrad::data
