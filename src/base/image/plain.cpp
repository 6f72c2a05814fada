// The uncompressed formats: BMP and Netpbm's.

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <vector>

#include "base/error.hpp"
#include "base/image/codecs.hpp"

namespace regrad::image {
namespace {

uint32_t littleEndian(Encoded bytes, uint64_t offset, int width) {
  require(offset + width <= bytes.size(), "the file is truncated");
  uint32_t value = 0;
  for (int i = 0; i < width; ++i) value |= uint32_t{bytes[offset + i]} << 8 * i;
  return value;
}

/// Item `i` of a row of items of 1, 4 or 8 bits, the first in the highest bits.
uint32_t packedItem(Encoded bytes, uint64_t row, int64_t i, int bits) {
  return littleEndian(bytes, row + i * bits / 8, 1) >> (8 - bits - i * bits % 8) &
         ((1 << bits) - 1);
}

/// Reads the numbers of a Netpbm file, between spaces and comments.
struct Tokens {
  Encoded bytes;
  size_t at = 2;

  int64_t next(int most_digits = 9) {
    for (bool comment = false; at < bytes.size(); ++at) {
      comment = bytes[at] == '#' || (comment && bytes[at] != '\n' && bytes[at] != '\r');
      if (!comment && std::isspace(bytes[at]) == 0) break;
    }
    const auto atDigit = [&] { return at < bytes.size() && std::isdigit(bytes[at]) != 0; };
    require(atDigit(), "the file is truncated or damaged");
    int64_t value = 0;
    while (most_digits-- > 0 && atDigit()) value = 10 * value + (bytes[at++] - '0');
    return value;
  }
};

}  // namespace

Image decodeBmp(Encoded bytes) {
  constexpr uint32_t kPlain = 0, kBitFields = 3, kFileHeader = 14, kMasksAt = 54;
  const auto field = [&](uint64_t offset, int width) { return littleEndian(bytes, offset, width); };
  const uint64_t start = field(10, 4), header = field(14, 4);
  const int64_t width = static_cast<int32_t>(field(18, 4));
  const int64_t height = static_cast<int32_t>(field(22, 4));  // negative: the top row is first
  const int bits = field(28, 2);
  const uint32_t compression = field(30, 4);
  require(header >= 40 && (compression == kPlain || compression == kBitFields),
          "run-length coding and OS/2's header are not supported");
  require(bits == 1 || bits == 4 || (bits % 8 == 0 && bits >= 8 && bits <= 32),
          "it has {} bits a pixel", bits);

  std::vector<uint32_t> masks = {0xFF0000, 0xFF00, 0xFF};
  if (bits == 16) masks = {0x7C00, 0x3E0, 0x1F};
  for (int c = 0; compression == kBitFields && c < 3; ++c) {
    masks[c] = field(kMasksAt + 4 * uint64_t(c), 4);
    require(masks[c] != 0, "its header is damaged");
  }
  if (compression == kBitFields && header >= 56 && field(kMasksAt + 12, 4) != 0) {
    masks.push_back(field(kMasksAt + 12, 4));
  }

  Image image = newImage(std::abs(height), width, bits > 8 ? std::ssize(masks) : 1);
  if (bits <= 8) image.palette.assign(256, {0, 0, 0, 255});
  for (size_t i = 0; i < image.palette.size(); ++i) {
    const uint64_t at = kFileHeader + header + 4 * i;
    if (at + 3 <= bytes.size()) image.palette[i] = {bytes[at + 2], bytes[at + 1], bytes[at], 255};
  }
  uint8_t* to = image.samples.mutable_values<uint8_t>().data();
  const int64_t stride = (width * bits + 31) / 32 * 4;
  for (int64_t y = 0; y < std::abs(height); ++y) {
    const uint64_t row = start + stride * (height < 0 ? y : height - 1 - y);
    for (int64_t x = 0; x < width; ++x) {
      if (bits <= 8) {
        *to++ = packedItem(bytes, row, x, bits);
        continue;
      }
      const uint64_t pixel = field(row + x * bits / 8, bits / 8);
      for (const uint32_t mask : masks) *to++ = (pixel & mask) * 255 / mask;
    }
  }
  return image;
}

Image decodePnm(Encoded bytes) {
  const int kind = bytes[1] - '1';  // bits, grey and colour as text, then the same as bytes
  const bool is_text = kind < 3, is_bits = kind % 3 == 0;
  Tokens tokens{bytes};
  const int64_t width = tokens.next(), height = tokens.next();
  const int64_t white = is_bits ? 1 : tokens.next();
  require(white >= 1 && white <= 0xFFFF, "its header gives {} as the largest value", white);
  const uint64_t start = tokens.at + 1;

  const auto sample = [&](int64_t i) -> int64_t {
    if (is_text) return is_bits ? 1 - tokens.next(1) : tokens.next();
    if (is_bits) return 1 - packedItem(bytes, start + i / width * ((width + 7) / 8), i % width, 1);
    if (white < 256) return littleEndian(bytes, start + i, 1);
    return littleEndian(bytes, start + 2 * i, 1) << 8 | littleEndian(bytes, start + 2 * i + 1, 1);
  };
  Image image = newImage(height, width, kind % 3 == 2 ? 3 : 1, white);
  fill(image, [&](auto samples) {
    for (int64_t i = 0; i < std::ssize(samples); ++i)
      samples[i] = std::clamp<int64_t>(sample(i), 0, white);
  });
  return image;
}

}  // namespace regrad::image
