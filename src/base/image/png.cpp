#include <png.h>

#include <algorithm>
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

}  // namespace

// libpng's simplified interface would apply the file's gamma, which other decoders leave alone.
Tensor decodePng(Encoded bytes) {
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
  REGRAD_FROM(png(), png_set_expand)(state);
  REGRAD_FROM(png(), png_set_strip_16)(state);
  REGRAD_FROM(png(), png_set_strip_alpha)(state);
  REGRAD_FROM(png(), png_set_interlace_handling)(state);
  REGRAD_FROM(png(), png_read_update_info)(state, info);

  Tensor image = newImage(REGRAD_FROM(png(), png_get_image_height)(state, info),
                          REGRAD_FROM(png(), png_get_image_width)(state, info),
                          REGRAD_FROM(png(), png_get_channels)(state, info));
  std::vector<png_bytep> rows(image.shape()[0]);
  for (size_t y = 0; y < rows.size(); ++y) {
    rows[y] = &image.mutable_values<uint8_t>()[y * image.shape()[1] * image.shape()[2]];
  }
  REGRAD_FROM(png(), png_read_image)(state, rows.data());
  return image;
}

}  // namespace regrad::image
