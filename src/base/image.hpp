#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "regrad/tensor.hpp"

namespace regrad {

/// An image as its file stores it.
struct Image {
  /// uint8 or uint16 [H, W, C]: an index into the palette, or grey or RGB and perhaps one more.
  Tensor samples;
  int64_t white = 255;    ///< the sample of full intensity
  bool hasAlpha = false;  ///< whether the last channel is opacity; colours are not premultiplied
  std::vector<std::array<uint8_t, 4>> palette{};  ///< none, or 256 entries of RGBA
  int orientation = 1;                            ///< as EXIF numbers it, from 1 to 8
  bool isJpeg = false;

  int64_t height() const { return samples.shape()[0]; }
  int64_t width() const { return samples.shape()[1]; }
  int64_t channels() const { return samples.shape()[2]; }

  /// Calls `work` with the span of the samples.
  template <class Work>
  auto visit(const Work& work) const {
    return samples.dtype() == DType::uint8 ? work(samples.values<uint8_t>())
                                           : work(samples.values<uint16_t>());
  }
};

/// Whether the bytes begin as a JPEG, PNG, BMP, PNM, WebP, TIFF or JPEG 2000 file does.
bool isImage(std::span<const std::byte> bytes);

/// Throws on a damaged file, and where the system lacks the format's library. Any thread may call
/// it.
Image decodeImage(std::span<const std::byte> bytes);

/// A PNG file of uint16 [H, W]: with a palette of distinct colours where the values allow that, and
/// else grey.
std::vector<std::byte> encodeLabels(const Tensor& labels);

/// Turned and mirrored as its orientation says.
Image upright(Image image);

/// Grey, RGB or RGBA, for 1, 3 or 4 `channels`, of at least 8 bits. The first two lay what is
/// transparent on white. Grey is the luma of ITU-R 601, rounded as Pillow rounds.
Image withChannels(Image image, int64_t channels);

/// uint8 [H, W, 1 or 3], as ONNX's ImageDecoder gives it: alpha and the low bits are dropped.
Tensor opaqueBytes(Image image, int64_t channels);

}  // namespace regrad
