#pragma once

#include "data/images/listing.hpp"
#include "data/images/resample.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

/// The size at which the model fixes an axis, or 0.
int64_t fixedSize(const TensorInfo& info, size_t axis);

/// The form in which the model takes an image.
struct Frame {
  int64_t channels = 3, height = 0, width = 0;
  bool channels_last = false;
};

Frame frameOf(const TensorInfo& input, const ImageOptions& options,
              const std::filesystem::path& first_image);

/// The part of an image, and of its mask, that a row shows.
struct View {
  Box box;
  bool mirror = false;
};

/// Random with a `seed`, where the options ask for crops or flips.
View viewOf(const Image& image, const Frame& frame, const ImageOptions& options,
            std::optional<uint64_t> seed, int64_t row);

}  // namespace regrad::data
