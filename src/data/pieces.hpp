#pragma once

#include "base/element.hpp"
#include "data/spool.hpp"

namespace regrad::data {

/// A list of byte strings of any lengths, which may be more than memory holds.
class Pieces {
 public:
  class Writer {
   public:
    void add(ByteSpan piece) {
      bytes_.append(piece);
      const uint64_t end = bytes_.size();
      ends_.append(std::as_bytes(std::span(&end, 1)));
    }
    int64_t size() const { return static_cast<int64_t>(ends_.size() / sizeof(uint64_t)); }
    /// Call it once, last.
    Pieces finish() { return {bytes_.finish(), ends_.finish()}; }

   private:
    Spool bytes_, ends_;
  };

  ByteSpan operator[](int64_t i) const { return bytes_.span.first(endOf(i)).subspan(endOf(i - 1)); }

 private:
  Pieces(Bytes bytes, Bytes ends) : bytes_(std::move(bytes)), ends_(std::move(ends)) {}
  uint64_t endOf(int64_t i) const {
    return i < 0 ? 0 : loadElement<uint64_t>(DType::uint64, ends_.span.data(), i);
  }

  Bytes bytes_, ends_;
};

}  // namespace regrad::data
