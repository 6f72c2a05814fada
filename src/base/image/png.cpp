#include <png.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

const Library& png() {
  static const Library library({"libpng16.so.16"}, "libpng16-16");
  return library;
}

void readNext(png_structp state, png_bytep to, size_t count) {
  Encoded& rest = *static_cast<Encoded*>(REGRAD_FROM(png(), png_get_io_ptr)(state));
  require(count <= rest.size(), "the file is truncated");
  std::copy_n(rest.begin(), count, to);
  rest = rest.subspan(count);
}

void readPalette(png_structp state, png_infop info, Image& image) {
  png_colorp colours = nullptr;
  png_bytep alphas = nullptr;
  int count = 0, translucent = 0;
  REGRAD_FROM(png(), png_get_PLTE)(state, info, &colours, &count);
  REGRAD_FROM(png(), png_get_tRNS)(state, info, &alphas, &translucent, nullptr);
  image.palette.assign(256, {0, 0, 0, 255});
  for (int i = 0; i < count; ++i) {
    image.palette[i] = {colours[i].red, colours[i].green, colours[i].blue,
                        i < translucent ? alphas[i] : uint8_t{255}};
  }
}

}  // namespace

// libpng's simplified interface would apply the file's gamma, which other decoders leave alone.
Image decodePng(Encoded bytes) {
  const int orientation = orientationOfPng(bytes);
  png_structp state = REGRAD_FROM(png(), png_create_read_struct)(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, png_const_charp message) { throw Error(message); },
      [](png_structp, png_const_charp) {});
  png_infop info = REGRAD_FROM(png(), png_create_info_struct)(state);
  const auto destroy = REGRAD_FROM(png(), png_destroy_read_struct);
  const std::shared_ptr<void> closer(nullptr, [&](void*) { destroy(&state, &info, nullptr); });
  require(info != nullptr, "out of memory");

  REGRAD_FROM(png(), png_set_read_fn)(state, &bytes, readNext);
  REGRAD_FROM(png(), png_read_info)(state, info);
  const bool hasPalette =
      REGRAD_FROM(png(), png_get_color_type)(state, info) == PNG_COLOR_TYPE_PALETTE;
  int bits = REGRAD_FROM(png(), png_get_bit_depth)(state, info);
  if (!hasPalette && REGRAD_FROM(png(), png_get_valid)(state, info, PNG_INFO_tRNS) != 0) {
    REGRAD_FROM(png(), png_set_expand)(state);  // the transparent colour becomes alpha
    bits = std::max(bits, 8);
  }
  REGRAD_FROM(png(), png_set_packing)(state);
  if (std::endian::native == std::endian::little) REGRAD_FROM(png(), png_set_swap)(state);
  REGRAD_FROM(png(), png_set_interlace_handling)(state);
  REGRAD_FROM(png(), png_read_update_info)(state, info);

  Image image = newImage(REGRAD_FROM(png(), png_get_image_height)(state, info),
                         REGRAD_FROM(png(), png_get_image_width)(state, info),
                         REGRAD_FROM(png(), png_get_channels)(state, info), (1 << bits) - 1);
  image.orientation = orientation;
  if (hasPalette) readPalette(state, info, image);
  std::vector<png_bytep> rows(image.height());
  const size_t stride = image.samples.nbytes() / rows.size();
  for (size_t y = 0; y < rows.size(); ++y) {
    rows[y] = static_cast<png_bytep>(image.samples.mutable_data()) + y * stride;
  }
  REGRAD_FROM(png(), png_read_image)(state, rows.data());
  return image;
}

}  // namespace regrad::image

namespace regrad {

std::vector<std::byte> encodeLabels(const Tensor& labels) {
  const std::span wide = labels.values<uint16_t>();
  const bool hasPalette = std::ranges::max(wide) < 256;
  const std::vector<uint8_t> narrow(wide.begin(), hasPalette ? wide.end() : wide.begin());
  // The bits of an index go to the three channels in turn, from the top, as in PASCAL VOC.
  std::array<std::array<uint8_t, 3>, 256> palette{};
  for (int index = 0; index < 256; ++index) {
    for (int bit = 0; bit < 8; ++bit)
      palette[index][bit % 3] |= (index >> bit & 1) << (7 - bit / 3);
  }
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(labels.shape()[1]),
                   .height = static_cast<png_uint_32>(labels.shape()[0]),
                   .format = hasPalette ? PNG_FORMAT_RGB_COLORMAP : PNG_FORMAT_LINEAR_Y,
                   .colormap_entries = hasPalette ? 256U : 0U};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::vector<std::byte> file(size);
  const int isWritten = REGRAD_FROM(image::png(), png_image_write_to_memory)(
      &header, file.data(), &size, 0, hasPalette ? narrow.data() : labels.data(), 0,
      palette.data());
  require(isWritten != 0, "cannot make a PNG file: {}", static_cast<const char*>(header.message));
  file.resize(size);
  return file;
}

}  // namespace regrad
