#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"

// The parsers of this layer see bytes alone. Their caller adds the file's name to an error.

namespace regrad::data {

using ByteSpan = std::span<const std::byte>;

inline std::string_view asText(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline ByteSpan asBytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Reads fields in turn, and never past the end.
class Cursor {
 public:
  /// `what` names the bytes in errors.
  Cursor(ByteSpan bytes, std::string_view what, std::endian order = std::endian::little)
      : rest_(bytes), what_(what), order_(order) {}

  ByteSpan take(uint64_t count) {
    require(count <= rest_.size(), "{} is cut short: the file is truncated or damaged", what_);
    const ByteSpan taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  /// An unsigned number of `width` bytes.
  uint64_t number(int width) {
    const ByteSpan digits = take(width);
    uint64_t value = 0;
    for (int i = 0; i < width; ++i) {
      const std::byte digit = digits[order_ == std::endian::big ? i : width - 1 - i];
      value = value << 8 | std::to_integer<uint64_t>(digit);
    }
    return value;
  }

  ByteSpan rest() const { return rest_; }

 private:
  ByteSpan rest_;
  std::string_view what_;
  std::endian order_;
};

/// Appends `value` as a little-endian number of `width` bytes.
inline void appendNumber(std::string& record, uint64_t value, int width) {
  for (int i = 0; i < width; ++i) record.push_back(static_cast<char>(value >> 8 * i));
}

}  // namespace regrad::data
