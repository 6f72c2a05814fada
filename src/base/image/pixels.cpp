// From the samples that a file stores to the pixels that a viewer shows.

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad {
namespace {

template <class Change>
Image inEightBits(Image image, const Change& change) {
  Tensor bytes(DType::uint8, image.samples.shape());
  image.visit([&](auto from) {
    std::ranges::transform(from, bytes.mutable_values<uint8_t>().begin(), change);
  });
  image.samples = bytes;
  image.white = 255;
  return image;
}

/// Without a palette, and of at least 8 bits.
Image expanded(Image image) {
  if (!image.palette.empty()) {
    Image colours = image::newImage(image.height(), image.width(), 4);
    uint8_t* to = colours.samples.mutable_values<uint8_t>().data();
    for (const uint8_t index : image.samples.values<uint8_t>()) {
      to = std::ranges::copy(image.palette[index], to).out;
    }
    return colours;
  }
  const int64_t white = image.white;
  if (white >= 255) return image;
  return inEightBits(std::move(image),
                     [&](int64_t value) { return (value * 255 + white / 2) / white; });
}

template <class T>
void convertPixels(const Image& image, std::span<const T> samples, Image& result) {
  const int64_t has = image.channels(), wants = result.channels(), white = image.white;
  T* to = result.samples.mutable_values<T>().data();
  for (size_t at = 0; at < samples.size(); at += has) {
    const T* from = &samples[at];
    std::array<int64_t, 4> pixel = {from[0], from[has < 3 ? 0 : 1], from[has < 3 ? 0 : 2],
                                    has % 2 == 0 ? from[has - 1] : white};
    if (const int64_t alpha = pixel[3]; image.hasAlpha && wants < 4 && alpha != white) {
      for (int64_t& value : pixel) value = (value * alpha + white / 2) / white + white - alpha;
    }
    if (wants == 1)
      pixel[0] = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16;
    for (int64_t c = 0; c < wants; ++c) *to++ = static_cast<T>(pixel[c]);
  }
}

}  // namespace

Image upright(Image image) {
  const int turn = std::exchange(image.orientation, 1);
  if (turn == 1) return image;
  // Where the stored rows and columns run in the result, counted in pixels.
  const int64_t height = image.height(), width = image.width();
  const bool transposes = turn >= 5;
  int64_t down = transposes ? 1 : width, across = transposes ? height : 1, first = 0;
  if (turn == 3 || turn == 4 || turn == 6 || turn == 7)
    first += (height - 1) * std::exchange(down, -down);
  if (turn == 2 || turn == 3 || turn == 7 || turn == 8)
    first += (width - 1) * std::exchange(across, -across);

  Tensor turned(image.samples.dtype(),
                {transposes ? width : height, transposes ? height : width, image.channels()});
  const auto size = static_cast<int64_t>(turned.nbytes()) / (height * width);
  const auto* from = static_cast<const std::byte*>(image.samples.data());
  auto* to = static_cast<std::byte*>(turned.mutable_data());
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x, from += size) {
      std::copy_n(from, size, to + (first + y * down + x * across) * size);
    }
  }
  image.samples = turned;
  return image;
}

Image withChannels(Image image, int64_t channels) {
  require(channels == 1 || channels == 3 || channels == 4,
          "an image has 1, 3 or 4 channels, not {}", channels);
  image = expanded(std::move(image));
  if (image.channels() == channels) return image;
  Image result = image::newImage(image.height(), image.width(), channels, image.white);
  image.visit([&](auto samples) { convertPixels(image, samples, result); });
  return result;
}

Tensor opaqueBytes(Image image, int64_t channels) {
  image = expanded(std::move(image));
  image.hasAlpha = false;
  if (const int64_t levels = image.white + 1; levels > 256) {
    image = inEightBits(std::move(image), [&](int64_t value) { return value * 256 / levels; });
  }
  return withChannels(std::move(image), channels).samples;
}

}  // namespace regrad
