#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "regrad/tensor.hpp"

namespace regrad {

/// A 64-bit hash of a list of things, the same on every machine. Checkpoints hold such hashes, so
/// its definition cannot change: XXH3 of each item, seeded with the hash of those before it.
class Digest {
 public:
  Digest& bytes(std::span<const std::byte> item);
  Digest& text(std::string_view item) { return bytes(std::as_bytes(std::span(item))); }
  Digest& number(uint64_t item) { return bytes(std::as_bytes(std::span(&item, 1))); }
  template <class Numbers>
  Digest& numbers(const Numbers& item) {
    return bytes(std::as_bytes(std::span(item)));
  }
  /// Its type, shape and elements; on a GPU, the first two alone.
  Digest& tensor(const TensorView& item);

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace regrad
