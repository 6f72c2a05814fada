#include "data/idx.hpp"

#include <optional>

namespace regrad::data {
namespace {

std::optional<DType> typeOfMagic(uint64_t first_three_bytes) {
  switch (first_three_bytes) {
    case 0x08: return DType::uint8;
    case 0x09: return DType::int8;
    case 0x0B: return DType::int16;
    case 0x0C: return DType::int32;
    case 0x0D: return DType::float32;
    case 0x0E: return DType::float64;
    default: return std::nullopt;
  }
}

Cursor header(ByteSpan bytes) { return {bytes, "the IDX header", std::endian::big}; }

}  // namespace

bool isIdx(ByteSpan bytes) { return bytes.size() >= 3 && typeOfMagic(header(bytes).number(3)); }

ArrayInFile locateIdx(const Bytes& file) {
  Cursor cursor = header(file.span);
  StoredArray stored{.dtype = typeOfMagic(cursor.number(3)).value(), .order = std::endian::big};
  stored.shape.resize(cursor.number(1));
  for (int64_t& size : stored.shape) size = cursor.number(4);
  checkSize(stored, cursor.rest().size());
  return {stored, {cursor.rest(), file.owner}};
}

}  // namespace regrad::data
