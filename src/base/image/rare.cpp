// WebP and JPEG 2000.

#include <openjpeg.h>
#include <webp/decode.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

/// Sample (x, y), from 0 to `white`, of a plane that may be subsampled, signed, or of other bits.
int64_t sampleOf(const opj_image_comp_t& plane, int64_t x, int64_t y, int64_t white) {
  const int64_t row = std::min<int64_t>(y / plane.dy, plane.h - 1);
  const int64_t column = std::min<int64_t>(x / plane.dx, plane.w - 1);
  const int64_t lift = plane.sgnd != 0 ? int64_t{1} << (plane.prec - 1) : 0;
  const int64_t most = (int64_t{1} << plane.prec) - 1;
  const int64_t value = std::clamp<int64_t>(plane.data[row * plane.w + column] + lift, 0, most);
  return most == white ? value : value * white / most;
}

}  // namespace

Image decodeWebp(Encoded bytes) {
  static const Library webp({"libwebp.so.7"}, "libwebp7");
  WebPBitstreamFeatures features{};
  require(REGRAD_FROM(webp, WebPGetFeaturesInternal)(bytes.data(), bytes.size(), &features,
                                                     WEBP_DECODER_ABI_VERSION) == VP8_STATUS_OK,
          kDamaged);
  const int channels = features.has_alpha != 0 ? 4 : 3;
  Image image = newImage(features.height, features.width, channels);
  const auto decode =
      image.hasAlpha ? REGRAD_FROM(webp, WebPDecodeRGBAInto) : REGRAD_FROM(webp, WebPDecodeRGBInto);
  const std::span pixels = image.samples.mutable_values<uint8_t>();
  require(decode(bytes.data(), bytes.size(), pixels.data(), pixels.size(),
                 channels * features.width) != nullptr,
          kDamaged);
  image.orientation = orientationOfWebp(bytes);
  return image;
}

Image decodeJpeg2000(Encoded bytes) {
  static const Library opj({"libopenjp2.so.7"}, "libopenjp2-7");
  Stream stream{bytes};
  const std::shared_ptr<opj_stream_t> input(REGRAD_FROM(opj, opj_stream_default_create)(OPJ_TRUE),
                                            REGRAD_FROM(opj, opj_stream_destroy));
  REGRAD_FROM(opj, opj_stream_set_user_data)(input.get(), &stream, nullptr);
  REGRAD_FROM(opj, opj_stream_set_user_data_length)(input.get(), bytes.size());
  REGRAD_FROM(opj, opj_stream_set_read_function)(input.get(), [](void* to, size_t most, void* in) {
    const size_t count = Stream::of(in).read(to, most);
    return count > 0 ? count : ~size_t{0};
  });
  REGRAD_FROM(opj, opj_stream_set_skip_function)(input.get(), [](OPJ_OFF_T by, void* in) {
    Stream::of(in).seek(by, SEEK_CUR);
    return by;
  });
  REGRAD_FROM(opj, opj_stream_set_seek_function)(input.get(), [](OPJ_OFF_T to, void* in) {
    Stream::of(in).seek(to, SEEK_SET);
    return OPJ_TRUE;
  });

  const std::shared_ptr<opj_codec_t> codec(
      REGRAD_FROM(opj, opj_create_decompress)(bytes[0] == 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K),
      REGRAD_FROM(opj, opj_destroy_codec));
  opj_dparameters_t parameters{};
  REGRAD_FROM(opj, opj_set_default_decoder_parameters)(&parameters);
  REGRAD_FROM(opj, opj_setup_decoder)(codec.get(), &parameters);
  opj_image_t* planes = nullptr;
  const bool has_header = REGRAD_FROM(opj, opj_read_header)(input.get(), codec.get(), &planes) != 0;
  const std::shared_ptr<opj_image_t> closer(planes, REGRAD_FROM(opj, opj_image_destroy));
  require(has_header, kDamaged);
  const int64_t height = planes->y1 - planes->y0, width = planes->x1 - planes->x0;
  Image image = newImage(height, width, 1);  // checks the size before the decoder allocates
  require(REGRAD_FROM(opj, opj_decode)(codec.get(), input.get(), planes) != 0, kDamaged);
  require(planes->color_space <= OPJ_CLRSPC_GRAY, "only its RGB and grey forms are supported");

  const int64_t channels = std::min<int64_t>(planes->numcomps, 4);
  const int64_t white = (int64_t{1} << std::min(planes->comps[0].prec, 16U)) - 1;
  image = newImage(height, width, channels, white);
  // A bare code stream does not say what its planes mean.
  image.hasAlpha = image.hasAlpha && (bytes[0] != 0 || planes->comps[channels - 1].alpha != 0);
  for (int64_t c = 0; c < channels; ++c) {
    const opj_image_comp_t& plane = planes->comps[c];
    require(
        plane.data != nullptr && plane.w > 0 && plane.h > 0 && plane.prec > 0 && plane.prec <= 32,
        kDamaged);
    fill(image, [&](auto samples) {
      for (int64_t i = 0; i < height * width; ++i) {
        samples[i * channels + c] = sampleOf(plane, i % width, i / width, white);
      }
    });
  }
  image.orientation = orientationOfJpeg2000(bytes);
  return image;
}

}  // namespace regrad::image
