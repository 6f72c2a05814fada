#pragma once

#include "base/image.hpp"
#include "base/ints.hpp"

namespace regrad::data {

/// A part of an image, in pixels that need not be whole.
struct Box {
  double top = 0, left = 0, height = 0, width = 0;
};

/// That part of an image's samples, as float32 [height, width, C]. The filter is bilinear, and
/// widens as the image shrinks, as Pillow's and torchvision's do.
Tensor resample(const Image& image, const Box& box, std::int64_t height, std::int64_t width);

/// For each of `count` pixels that span a stretch of an axis of `size`, the one at its centre.
Ints nearest(std::int64_t size, double start, double length, std::int64_t count);

}  // namespace regrad::data
