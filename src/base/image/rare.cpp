// WebP, TIFF and JPEG 2000.

#include <openjpeg.h>
#include <tiffio.h>
#include <webp/decode.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

constexpr std::string_view kDamaged = "the file is truncated or damaged, or of an unsupported kind";

/// Bytes behind the C callbacks of a file.
struct Stream {
  Encoded bytes;
  uint64_t at = 0;

  static Stream& of(void* handle) { return *static_cast<Stream*>(handle); }

  size_t read(void* to, size_t most) {
    const Encoded rest = bytes.subspan(std::min<uint64_t>(at, bytes.size()));
    const size_t count = std::min(most, rest.size());
    std::memcpy(to, rest.data(), count);
    at += count;
    return count;
  }

  uint64_t seek(uint64_t offset, int from) {
    return at = offset + (from == SEEK_CUR ? at : from == SEEK_END ? bytes.size() : 0);
  }
};

/// Sample (x, y) of a plane that may be subsampled, signed, or of other than 8 bits.
uint8_t sampleOf(const opj_image_comp_t& plane, int64_t x, int64_t y) {
  const int64_t row = std::min<int64_t>(y / plane.dy, plane.h - 1);
  const int64_t column = std::min<int64_t>(x / plane.dx, plane.w - 1);
  const int64_t lift = plane.sgnd != 0 ? int64_t{1} << (plane.prec - 1) : 0;
  return std::clamp<int64_t>((plane.data[row * plane.w + column] + lift) << 8 >> plane.prec, 0,
                             255);
}

}  // namespace

Tensor decodeWebp(Encoded bytes) {
  static const Library webp({"libwebp.so.7"}, "libwebp7");
  int width = 0, height = 0;
  require(REGRAD_FROM(webp, WebPGetInfo)(bytes.data(), bytes.size(), &width, &height) != 0,
          kDamaged);
  Tensor image = newImage(height, width, 3);
  const std::span pixels = image.mutable_values<uint8_t>();
  require(REGRAD_FROM(webp, WebPDecodeRGBInto)(bytes.data(), bytes.size(), pixels.data(),
                                               pixels.size(), 3 * width) != nullptr,
          kDamaged);
  return image;
}

Tensor decodeTiff(Encoded bytes) {
  static const Library tiff({"libtiff.so.6"}, "libtiff6");
  const std::shared_ptr<TIFFOpenOptions> options(REGRAD_FROM(tiff, TIFFOpenOptionsAlloc)(),
                                                 REGRAD_FROM(tiff, TIFFOpenOptionsFree));
  const auto silence = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  REGRAD_FROM(tiff, TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), silence, nullptr);
  REGRAD_FROM(tiff, TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), silence, nullptr);

  Stream stream{bytes};
  const auto read = [](void* in, void* to, tmsize_t most) -> tmsize_t {
    return Stream::of(in).read(to, most);
  };
  const auto seek = [](void* in, toff_t by, int from) { return Stream::of(in).seek(by, from); };
  const auto size = [](void* in) -> toff_t { return Stream::of(in).bytes.size(); };
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(
      REGRAD_FROM(tiff, TIFFClientOpenExt)(
          "", "rm", &stream, read, read, seek, [](void*) { return 0; }, size, nullptr, nullptr,
          options.get()),
      REGRAD_FROM(tiff, TIFFClose));
  require(file != nullptr, kDamaged);

  uint32_t width = 0, height = 0;
  REGRAD_FROM(tiff, TIFFGetField)(file.get(), TIFFTAG_IMAGEWIDTH, &width);
  REGRAD_FROM(tiff, TIFFGetField)(file.get(), TIFFTAG_IMAGELENGTH, &height);
  Tensor image = newImage(height, width, 3);
  std::vector<uint32_t> abgr(size_t{width} * height);
  require(REGRAD_FROM(tiff, TIFFReadRGBAImageOriented)(file.get(), width, height, abgr.data(),
                                                       ORIENTATION_TOPLEFT, /*stop=*/1) != 0,
          kDamaged);
  const std::span pixels = image.mutable_values<uint8_t>();
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = abgr[i / 3] >> (i % 3 * 8);
  return image;
}

Tensor decodeJpeg2000(Encoded bytes) {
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
  Tensor image = newImage(height, width, 1);  // checks the size before the decoder allocates
  require(REGRAD_FROM(opj, opj_decode)(codec.get(), input.get(), planes) != 0, kDamaged);
  require(planes->color_space <= OPJ_CLRSPC_GRAY, "only its RGB and grey forms are supported");

  const int64_t channels = planes->numcomps >= 3 ? 3 : 1;
  image = newImage(height, width, channels);
  const std::span pixels = image.mutable_values<uint8_t>();
  for (int64_t c = 0; c < channels; ++c) {
    const opj_image_comp_t& plane = planes->comps[c];
    require(plane.data != nullptr && plane.w > 0 && plane.h > 0, kDamaged);
    for (int64_t i = 0; i < height * width; ++i) {
      pixels[i * channels + c] = sampleOf(plane, i % width, i / width);
    }
  }
  return image;
}

}  // namespace regrad::image
