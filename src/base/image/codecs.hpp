#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "regrad/tensor.hpp"

// One decoder for each format. Each gives uint8 [H, W, 1 or 3], or throws.

namespace regrad::image {

using Encoded = std::span<const uint8_t>;

Tensor decodeJpeg(Encoded bytes);
Tensor decodePng(Encoded bytes);
Tensor decodeWebp(Encoded bytes);
Tensor decodeTiff(Encoded bytes);
Tensor decodeJpeg2000(Encoded bytes);
Tensor decodeBmp(Encoded bytes);
Tensor decodePnm(Encoded bytes);

/// Unset pixels. Throws on sizes that only a damaged or hostile header gives.
Tensor newImage(int64_t height, int64_t width, int64_t channels);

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
