#pragma once

#include "base/file.hpp"
#include "data/bytes.hpp"

// What is inflated goes to a Spool, which grows with it, whatever size the file claims.

namespace regrad::data {

bool isGzip(ByteSpan bytes);
/// The contents of all members of a gzip file, with their checksums verified.
Bytes gunzip(ByteSpan bytes);
/// A bare deflate stream, as in a zip archive. Throws unless it holds exactly `size` bytes.
Bytes inflateExactly(ByteSpan bytes, uint64_t size);

uint32_t crc32Of(ByteSpan bytes, uint32_t crc_so_far = 0);

}  // namespace regrad::data
