#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "regrad/tensor.hpp"

namespace regrad {

/// Whether the bytes begin as a JPEG, PNG, BMP, PNM, WebP, TIFF or JPEG 2000 file does.
bool isImage(std::span<const std::byte> bytes);

/// uint8 [H, W, C], where C is 1 for grey and 3 for RGB. Alpha is dropped. Throws on a damaged
/// file, and where the system lacks the format's library. Any thread may call it.
Tensor decodeImage(std::span<const std::byte> bytes);

/// A decoded image with 1 or 3 channels. Grey is the luma of ITU-R 601, rounded as Pillow rounds.
Tensor withChannels(const Tensor& image, int64_t channels);

}  // namespace regrad
