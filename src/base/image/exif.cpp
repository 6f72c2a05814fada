// Of EXIF, only the orientation is read: one entry of the first directory.

#include <algorithm>
#include <bit>

#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

using namespace std::string_view_literals;

/// What there is of `count` bytes from `at`.
Encoded partOf(Encoded bytes, uint64_t at, uint64_t count = UINT64_MAX) {
  const Encoded rest = bytes.subspan(std::min<uint64_t>(at, bytes.size()));
  return rest.first(std::min<uint64_t>(count, rest.size()));
}

bool hasText(Encoded bytes, uint64_t at, std::string_view text) {
  const Encoded part = partOf(bytes, at, text.size());
  return std::string_view(reinterpret_cast<const char*>(part.data()), part.size()) == text;
}

/// 0 beyond the end.
uint64_t numberAt(Encoded bytes, uint64_t at, size_t width, std::endian order = std::endian::big) {
  const Encoded digits = partOf(bytes, at, width);
  uint64_t value = 0;
  for (size_t i = 0; digits.size() == width && i < width; ++i) {
    value = value << 8 | digits[order == std::endian::big ? i : width - 1 - i];
  }
  return value;
}

}  // namespace

int orientationInExif(Encoded exif) {
  constexpr uint64_t kOrientation = 0x112, kLong = 4, kEntryBytes = 12;
  if (hasText(exif, 0, "Exif\0\0"sv)) exif = partOf(exif, 6);
  const std::endian order = hasText(exif, 0, "II") ? std::endian::little : std::endian::big;
  const auto number = [&](uint64_t at, size_t width) { return numberAt(exif, at, width, order); };
  if (number(2, 2) != 42) return 1;
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientation) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLong ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

// The chunk may follow the pixels, where libpng stops reading.
int orientationOfPng(Encoded file) {
  for (uint64_t at = 8; at < file.size();) {
    const uint64_t size = numberAt(file, at, 4);
    if (hasText(file, at + 4, "eXIf")) return orientationInExif(partOf(file, at + 8, size));
    at += 12 + size;
  }
  return 1;
}

int orientationOfWebp(Encoded file) {
  for (uint64_t at = 12; at < file.size();) {
    const uint64_t size = numberAt(file, at + 4, 4, std::endian::little);
    if (hasText(file, at, "EXIF")) return orientationInExif(partOf(file, at + 8, size));
    at += 8 + size + size % 2;
  }
  return 1;
}

int orientationOfJpeg2000(Encoded file) {
  for (uint64_t at = 0; numberAt(file, at, 4) >= 8; at += numberAt(file, at, 4)) {
    if (hasText(file, at + 4, "uuidJpgTiffExif->JP2"))
      return orientationInExif(partOf(file, at + 24));
  }
  return 1;
}

}  // namespace regrad::image
