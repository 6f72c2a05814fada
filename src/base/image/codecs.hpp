#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "base/image.hpp"

// One decoder for each format. Each throws on a damaged file.

namespace regrad::image {

using Encoded = std::span<const uint8_t>;

Image decodeJpeg(Encoded bytes);
Image decodePng(Encoded bytes);
Image decodeWebp(Encoded bytes);
Image decodeTiff(Encoded bytes);
Image decodeJpeg2000(Encoded bytes);
Image decodeBmp(Encoded bytes);
Image decodePnm(Encoded bytes);

/// The orientation in a block of EXIF, or in a file that may have one. As in a viewer, it is 1
/// where the block is absent or damaged.
int orientationInExif(Encoded exif);
int orientationOfPng(Encoded file);
int orientationOfWebp(Encoded file);
int orientationOfJpeg2000(Encoded file);

/// Unset samples, of 16 bits where `white` needs them. A second or fourth channel is alpha. Throws
/// on sizes that only a damaged or hostile header gives.
Image newImage(int64_t height, int64_t width, int64_t channels, int64_t white = 255);

/// Calls `work` with the span of the samples, to set them.
template <class Work>
void fill(Image& image, const Work& work) {
  image.samples.dtype() == DType::uint8 ? work(image.samples.mutable_values<uint8_t>())
                                        : work(image.samples.mutable_values<uint16_t>());
}

constexpr std::string_view kDamaged = "the file is truncated or damaged, or of an unsupported kind";

/// Bytes behind the C callbacks of a file.
struct Stream {
  Encoded bytes;
  uint64_t at = 0;

  static Stream& of(void* handle) { return *static_cast<Stream*>(handle); }

  size_t read(void* to, size_t most);
  uint64_t seek(uint64_t offset, int from);
};

/// A shared library that is opened when first needed, and so costs start-up nothing. It stays open.
class Library {
 public:
  /// Takes the first of `names` that the system has. An error names the Debian `package`.
  Library(std::initializer_list<const char*> names, std::string_view package);

  /// The function of that name, where Function is its `decltype` in the library's header.
  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
};

/// The function `name` of `library`. A macro, so that its type and its symbol cannot disagree.
#define REGRAD_FROM(library, name) (library).get<decltype(name)>(#name)

}  // namespace regrad::image
