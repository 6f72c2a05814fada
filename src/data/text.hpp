#pragma once

#include <string>
#include <string_view>

#include "base/file.hpp"
#include "data/bytes.hpp"

namespace regrad::data {

/// The bytes in another of iconv's encodings.
Bytes transcode(ByteSpan bytes, const char* from, const char* to);

/// Whether the start of a file looks like text.
bool isText(ByteSpan bytes);
/// A text file as UTF-8, without its byte-order mark. Only that mark tells of another encoding.
Bytes asUtf8(const Bytes& file);

/// Without spaces, tabs and no-break spaces at its ends.
std::string_view trimmed(std::string_view text);
/// What two spellings of one word share: lower case, composed accents, and single spaces within.
/// Of text that is not UTF-8, only the ASCII letters are lowered.
std::string folded(std::string_view text);

}  // namespace regrad::data
