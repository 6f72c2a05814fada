#include "base/image.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view magic;  ///< '?' stands for any byte
  Image (*decode)(image::Encoded);
};

constexpr auto kFormats = std::to_array<Format>({
    {"JPEG", "\xFF\xD8\xFF", image::decodeJpeg},
    {"PNG", "\x89PNG", image::decodePng},
    {"BMP", "BM?????????????\0\0\0"sv, image::decodeBmp},
    {"WebP", "RIFF????WEBP", image::decodeWebp},
    {"TIFF", "II*\0"sv, image::decodeTiff},
    {"TIFF", "MM\0*"sv, image::decodeTiff},
    {"JPEG 2000", "\0\0\0\x0CjP  "sv, image::decodeJpeg2000},
    {"JPEG 2000", "\xFF\x4F\xFF\x51", image::decodeJpeg2000},
    {"PBM", "P1", image::decodePnm},
    {"PGM", "P2", image::decodePnm},
    {"PPM", "P3", image::decodePnm},
    {"PBM", "P4", image::decodePnm},
    {"PGM", "P5", image::decodePnm},
    {"PPM", "P6", image::decodePnm},
});

const Format* formatOf(std::span<const std::byte> bytes) {
  const auto fits = [](char magic, std::byte byte) {
    return magic == '?' || static_cast<std::byte>(magic) == byte;
  };
  for (const Format& format : kFormats) {
    const auto start = bytes.first(std::min(bytes.size(), format.magic.size()));
    if (std::ranges::equal(format.magic, start, fits)) return &format;
  }
  return nullptr;
}

}  // namespace

bool isImage(std::span<const std::byte> bytes) { return formatOf(bytes) != nullptr; }

Image decodeImage(std::span<const std::byte> bytes) {
  const Format* format = formatOf(bytes);
  require(format != nullptr, "it is {}",
          bytes.empty() ? "empty" : "not a JPEG, PNG, BMP, PNM, WebP, TIFF or JPEG 2000 image");
  try {
    return format->decode({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  } catch (const Error& error) {
    fail("cannot decode the {} image: {}", format->name, error.what());
  }
}

}  // namespace regrad
