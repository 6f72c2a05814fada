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
/// How many bytes at the start of `text` are UTF-8.
size_t validUtf8(std::string_view text);
/// A text file as UTF-8, without its byte-order mark. Its encoding is that of the mark, or else
/// `encoding`, or else UTF-8. Throws with the first line that is not valid.
Bytes asUtf8(const Bytes& file, std::string encoding);

/// Without spaces, tabs and no-break spaces at its ends.
std::string_view trimmed(std::string_view text);
/// What two spellings of one word share: lower case, composed accents, and single spaces within.
/// Of text that is not UTF-8, only the ASCII letters are lowered.
std::string folded(std::string_view text);

}  // namespace regrad::data
