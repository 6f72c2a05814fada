#include "data/inflate.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "data/spool.hpp"

namespace regrad::data {
namespace {

// zlib reads the framing from its window size.
constexpr int kBareDeflate = -MAX_WBITS;
constexpr int kGzip = MAX_WBITS + 16;

/// zlib counts in 32 bits.
uInt chunk(size_t bytes) { return std::min<size_t>(bytes, std::numeric_limits<uInt>::max()); }

/// Appends one stream to `out`, and returns the input that follows it.
ByteSpan inflateStream(ByteSpan in, int framing, uint64_t limit, Spool& out) {
  z_stream stream{};
  require(inflateInit2(&stream, framing) == Z_OK, "out of memory");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  std::vector<std::byte> piece(size_t{1} << 18);
  for (int status = Z_OK; status != Z_STREAM_END;) {
    stream.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream.avail_in = chunk(in.size());
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    require(status != Z_BUF_ERROR, "the compressed data is cut short: the file is truncated");
    require(status == Z_OK || status == Z_STREAM_END, "the compressed data is damaged ({})",
            stream.msg != nullptr ? stream.msg : zError(status));
    in = in.subspan(chunk(in.size()) - stream.avail_in);
    out.append(std::span(piece).first(piece.size() - stream.avail_out));
    require(out.size() <= limit, "the compressed data holds more than the {} bytes declared",
            limit);
  }
  return in;
}

}  // namespace

bool isGzip(ByteSpan bytes) { return asText(bytes).starts_with("\x1f\x8b"); }

Bytes gunzip(ByteSpan bytes) {
  Spool out;
  while (isGzip(bytes)) {
    bytes = inflateStream(bytes, kGzip, std::numeric_limits<uint64_t>::max(), out);
  }
  // Zeros may pad a gzip file to a whole block.
  require(asText(bytes).find_first_not_of('\0') == std::string_view::npos,
          "{} stray bytes follow the compressed data", bytes.size());
  return out.finish();
}

Bytes inflateExactly(ByteSpan bytes, uint64_t size) {
  Spool out;
  inflateStream(bytes, kBareDeflate, size, out);
  require(out.size() == size, "the compressed data holds {} bytes, not the {} declared", out.size(),
          size);
  return out.finish();
}

uint32_t crc32Of(ByteSpan bytes, uint32_t crc_so_far) {
  // crc32_z would take it all at once, but manylinux_2_17 has an older zlib.
  for (; !bytes.empty(); bytes = bytes.subspan(chunk(bytes.size()))) {
    crc_so_far =
        crc32(crc_so_far, reinterpret_cast<const Bytef*>(bytes.data()), chunk(bytes.size()));
  }
  return crc_so_far;
}

}  // namespace regrad::data
