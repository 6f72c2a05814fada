#pragma once

#include "regrad/tensor.hpp"

namespace regrad::data {

/// A part of an image, in pixels that need not be whole.
struct Box {
  double top = 0, left = 0, height = 0, width = 0;
};

/// That part of a uint8 [H, W, C] image, as float32 [height, width, C]. The filter is bilinear, and
/// widens as the image shrinks, as Pillow's and torchvision's do.
Tensor resample(const Tensor& image, const Box& box, std::int64_t height, std::int64_t width);

}  // namespace regrad::data
