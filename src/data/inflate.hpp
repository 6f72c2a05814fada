#pragma once

#include <vector>

#include "data/bytes.hpp"

// Memory grows with what has been inflated, whatever size the file claims.

namespace regrad::data {

bool isGzip(ByteSpan bytes);
/// The contents of all members of a gzip file, with their checksums verified.
std::vector<std::byte> gunzip(ByteSpan bytes);
/// A bare deflate stream, as in a zip archive. Throws unless it holds exactly `size` bytes.
std::vector<std::byte> inflateExactly(ByteSpan bytes, uint64_t size);

uint32_t crc32Of(ByteSpan bytes, uint32_t crc_so_far = 0);

}  // namespace regrad::data
