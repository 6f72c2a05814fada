#include <tiffio.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

const Library& tiff() {
  static const Library library({"libtiff.so.6"}, "libtiff6");
  return library;
}

using TiffFile = std::unique_ptr<TIFF, void (*)(TIFF*)>;

TiffFile openTiff(Stream& stream) {
  const std::shared_ptr<TIFFOpenOptions> options(REGRAD_FROM(tiff(), TIFFOpenOptionsAlloc)(),
                                                 REGRAD_FROM(tiff(), TIFFOpenOptionsFree));
  const auto silence = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  REGRAD_FROM(tiff(), TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), silence, nullptr);
  REGRAD_FROM(tiff(), TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), silence, nullptr);
  const auto read = [](void* in, void* to, tmsize_t most) -> tmsize_t {
    return Stream::of(in).read(to, most);
  };
  const auto seek = [](void* in, toff_t by, int from) { return Stream::of(in).seek(by, from); };
  const auto size = [](void* in) -> toff_t { return Stream::of(in).bytes.size(); };
  TiffFile file(REGRAD_FROM(tiff(), TIFFClientOpenExt)(
                    "", "rm", &stream, read, read, seek, [](void*) { return 0; }, size, nullptr,
                    nullptr, options.get()),
                REGRAD_FROM(tiff(), TIFFClose));
  require(file != nullptr, kDamaged);
  return file;
}

template <class T>
int64_t tagOf(TIFF* file, uint32_t tag, T otherwise) {
  REGRAD_FROM(tiff(), TIFFGetField)(file, tag, &otherwise);
  return otherwise;
}

struct TiffTags {
  explicit TiffTags(TIFF* file)
      : height(tagOf<uint32_t>(file, TIFFTAG_IMAGELENGTH, 0)),
        width(tagOf<uint32_t>(file, TIFFTAG_IMAGEWIDTH, 0)),
        bits(tagOf<uint16_t>(file, TIFFTAG_BITSPERSAMPLE, 1)),
        samples(tagOf<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL, 1)),
        format(tagOf<uint16_t>(file, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT)),
        space(tagOf<uint16_t>(file, TIFFTAG_PHOTOMETRIC,
                              samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB)),
        orientation(tagOf<uint16_t>(file, TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT)),
        colours(space == PHOTOMETRIC_RGB ? 3 : 1) {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    REGRAD_FROM(tiff(), TIFFGetField)(file, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count > 0) extra = kinds[0];
  }

  int64_t height, width, bits, samples, format, space, orientation, colours;
  int64_t extra = EXTRASAMPLE_UNASSALPHA;  ///< what a sample after the colours means
};

/// Sample `i` of a row. libtiff gives those of 16 bits in this machine's order, and packs others.
uint32_t sampleInRow(const uint8_t* row, int64_t i, int64_t bits) {
  if (bits == 8) return row[i];
  uint16_t value = 0;
  if (bits == 16) std::memcpy(&value, row + 2 * i, 2);
  for (int64_t bit = i * bits; bits < 16 && bit < (i + 1) * bits; ++bit) {
    value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
  }
  return value;
}

/// Reads the strips or tiles, each of which holds all channels or one.
template <class T>
void readBlocks(TIFF* file, const TiffTags& tags, int64_t channels, std::span<T> to) {
  const bool isTiled = REGRAD_FROM(tiff(), TIFFIsTiled)(file) != 0;
  const bool isPlanar = tagOf<uint16_t>(file, TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE;
  const int64_t width = isTiled ? tagOf<uint32_t>(file, TIFFTAG_TILEWIDTH, 0) : tags.width;
  const int64_t height = std::min(
      tags.height,
      tagOf<uint32_t>(file, isTiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, UINT32_MAX));
  const int64_t together = isPlanar ? 1 : tags.samples;
  const int64_t stride = (width * together * tags.bits + 7) / 8;
  require(stride > 0 && height > 0 && height <= (int64_t{1} << 31) / stride, kDamaged);
  const auto read = isTiled ? REGRAD_FROM(tiff(), TIFFReadEncodedTile)
                            : REGRAD_FROM(tiff(), TIFFReadEncodedStrip);
  const uint32_t sign = tags.format == SAMPLEFORMAT_INT ? 1U << (tags.bits - 1) : 0;

  Tensor buffer(DType::uint8, {height, stride});
  uint8_t* block = buffer.mutable_values<uint8_t>().data();
  uint32_t index = 0;
  for (int64_t plane = 0; plane < channels; plane += together) {
    for (int64_t top = 0; top < tags.height; top += height) {
      for (int64_t left = 0; left < tags.width; left += width) {
        const int64_t rows = std::min(height, tags.height - top);
        require(read(file, index++, block, height * stride) >= rows * stride, kDamaged);
        for (int64_t y = 0; y < rows; ++y) {
          for (int64_t x = 0; x < std::min(width, tags.width - left); ++x) {
            T* pixel = &to[((top + y) * tags.width + left + x) * channels + plane];
            for (int64_t c = 0; c < std::min(together, channels); ++c) {
              pixel[c] = sampleInRow(block + y * stride, x * together + c, tags.bits) ^ sign;
            }
          }
        }
      }
    }
  }
}

void readColourMap(TIFF* file, Image& image) {
  const uint16_t *red = nullptr, *green = nullptr, *blue = nullptr;
  require(image.white <= 255 &&
              REGRAD_FROM(tiff(), TIFFGetField)(file, TIFFTAG_COLORMAP, &red, &green, &blue) != 0,
          kDamaged);
  // Some writers store 8 bits, where the format asks for 16.
  int shift = 0;
  for (int64_t i = 0; i <= image.white; ++i) {
    if ((red[i] | green[i] | blue[i]) > 255) shift = 8;
  }
  image.palette.resize(256);
  for (int64_t i = 0; i <= image.white; ++i) {
    image.palette[i] = {static_cast<uint8_t>(red[i] >> shift),
                        static_cast<uint8_t>(green[i] >> shift),
                        static_cast<uint8_t>(blue[i] >> shift), 255};
  }
}

/// Grey, RGB and palettes, with all their bits.
Image readSamples(TIFF* file, const TiffTags& tags) {
  require(tags.samples >= tags.colours, kDamaged);
  const bool hasExtra = tags.samples > tags.colours && tags.space != PHOTOMETRIC_PALETTE;
  const bool hasAlpha = hasExtra && tags.extra != EXTRASAMPLE_UNSPECIFIED;
  const int64_t channels = tags.colours + (hasAlpha || (hasExtra && tags.colours == 3) ? 1 : 0);
  const int64_t white = (int64_t{1} << tags.bits) - 1;
  Image image = newImage(tags.height, tags.width, channels, white);
  image.hasAlpha = hasAlpha;
  fill(image, [&](auto samples) {
    readBlocks(file, tags, channels, samples);
    for (size_t at = 0; at < samples.size(); at += channels) {
      if (tags.space == PHOTOMETRIC_MINISWHITE) samples[at] = white - samples[at];
      if (!hasAlpha || tags.extra != EXTRASAMPLE_ASSOCALPHA) continue;
      const int64_t alpha = std::max<int64_t>(samples[at + tags.colours], 1);
      for (auto& value : samples.subspan(at, tags.colours)) {
        value = std::min(white, (value * white + alpha / 2) / alpha);
      }
    }
  });
  if (tags.space == PHOTOMETRIC_PALETTE) readColourMap(file, image);
  return image;
}

/// Other colour spaces, which libtiff turns into 8 bits of RGB.
Image readConverted(TIFF* file, const TiffTags& tags) {
  Image image = newImage(tags.height, tags.width, 3);
  std::vector<uint32_t> abgr(tags.width * tags.height);
  // Asking for the file's own orientation leaves the rows as they are stored.
  require(REGRAD_FROM(tiff(), TIFFReadRGBAImageOriented)(file, tags.width, tags.height, abgr.data(),
                                                         tags.orientation, /*stop=*/1) != 0,
          kDamaged);
  const std::span pixels = image.samples.mutable_values<uint8_t>();
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = abgr[i / 3] >> (i % 3 * 8);
  return image;
}

}  // namespace

// The orientation is part of this format itself, so it is applied for every caller.
Image decodeTiff(Encoded bytes) {
  Stream stream{bytes};
  const TiffFile file = openTiff(stream);
  const TiffTags tags(file.get());
  const bool isConverted = tags.space > PHOTOMETRIC_PALETTE;
  require(isConverted || (tags.bits >= 1 && tags.bits <= 16 && tags.format != SAMPLEFORMAT_IEEEFP),
          "its samples are {} of {} bits, and only integers of up to 16 are supported",
          tags.format == SAMPLEFORMAT_IEEEFP ? "floats" : "integers", tags.bits);
  Image image = isConverted ? readConverted(file.get(), tags) : readSamples(file.get(), tags);
  image.orientation = static_cast<int>(std::clamp<int64_t>(tags.orientation, 1, 8));
  return upright(std::move(image));
}

}  // namespace regrad::image
