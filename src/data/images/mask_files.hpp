#pragma once

#include "data/images/listing.hpp"
#include "regrad/dataset.hpp"

// The masks that a segmenter predicts, as files.

namespace regrad::data {

/// For each image, the place below `folder` that it has below one of `roots`. Throws if two would
/// share one, or a file is there already: it may be a mask that someone has drawn.
Paths placesOfMasks(const Paths& images, const Paths& roots, const std::filesystem::path& folder);

/// Stretches int64 labels [H, W] over the part of the upright image that the model was shown. The
/// rest is 255.
void writeMask(const std::filesystem::path& path, const TensorView& labels,
               const std::filesystem::path& image, const Preprocessing::Images& shown);

}  // namespace regrad::data
