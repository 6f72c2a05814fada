// clang-format off: jpeglib.h needs FILE and size_t declared before it
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <memory>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

/// libjpeg asks only that this not return.
[[noreturn]] void throwMessage(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  state->err->format_message(state, text.data());
  throw Error(text.data());
}

/// libjpeg would only warn of lost pixels, and paint them grey.
void throwIfPixelsAreLost(j_common_ptr state, int level) {
  const int code = state->err->msg_code;
  if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                    code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
    throwMessage(state);
  }
}

/// JPEG files store the inks inverted.
Image fromCmyk(const Image& inks) {
  Image rgb = newImage(inks.height(), inks.width(), 3);
  const std::span from = inks.samples.values<uint8_t>();
  const std::span to = rgb.samples.mutable_values<uint8_t>();
  for (size_t i = 0; i < to.size(); ++i) {
    to[i] = (from[i / 3 * 4 + i % 3] * from[i / 3 * 4 + 3] + 127) / 255;
  }
  return rgb;
}

}  // namespace

Image decodeJpeg(Encoded bytes) {
  static const Library jpeg({JPEG_LIB_VERSION == 62 ? "libjpeg.so.62" : "libjpeg.so.8"},
                            "libjpeg62-turbo");
  jpeg_error_mgr errors{};
  jpeg_decompress_struct state{};
  state.err = REGRAD_FROM(jpeg, jpeg_std_error)(&errors);
  errors.error_exit = throwMessage;
  errors.emit_message = throwIfPixelsAreLost;
  REGRAD_FROM(jpeg, jpeg_CreateDecompress)(&state, JPEG_LIB_VERSION, sizeof state);
  const std::shared_ptr<void> closer(&state, REGRAD_FROM(jpeg, jpeg_destroy_decompress));

  REGRAD_FROM(jpeg, jpeg_mem_src)(&state, bytes.data(), bytes.size());
  REGRAD_FROM(jpeg, jpeg_save_markers)(&state, JPEG_APP0 + 1, 0xFFFF);
  REGRAD_FROM(jpeg, jpeg_read_header)(&state, TRUE);
  const int channels = state.num_components;
  require(channels == 1 || channels == 3 || channels == 4, "it has {} channels", channels);
  Image image = newImage(state.image_height, state.image_width, channels);
  REGRAD_FROM(jpeg, jpeg_start_decompress)(&state);
  const auto readRows = REGRAD_FROM(jpeg, jpeg_read_scanlines);
  while (state.output_scanline < state.output_height) {
    JSAMPROW row = image.samples.mutable_values<uint8_t>().data() +
                   size_t{state.output_scanline} * state.output_width * channels;
    readRows(&state, &row, 1);
  }
  if (channels == 4) image = fromCmyk(image);
  for (auto* marker = state.marker_list; marker != nullptr && image.orientation == 1;
       marker = marker->next) {
    image.orientation = orientationInExif({marker->data, marker->data_length});
  }
  image.isJpeg = true;
  return image;
}

}  // namespace regrad::image
