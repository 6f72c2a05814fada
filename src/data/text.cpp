#include "data/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "base/encodings.hpp"
#include "data/spool.hpp"

namespace regrad::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

const char* wideEncoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ? "UTF-16" : nullptr;
}

/// The length of the space that `text` has at one end, or 0.
size_t spaceAt(std::string_view text, bool back) {
  if (text.empty()) return 0;
  const auto edge = static_cast<unsigned char>(back ? text.back() : text.front());
  if (edge < 0x80) return edge <= ' ' ? 1 : 0;
  // No-break, narrow no-break and zero-width spaces, and the mark of a file that was appended.
  for (const std::string_view space : {"\u00A0"sv, "\u202F"sv, "\u200B"sv, kUtf8Mark}) {
    if (back ? text.ends_with(space) : text.starts_with(space)) return space.size();
  }
  return 0;
}

/// As much of `bytes` as is valid, in another encoding. The rest stays in `bytes`.
Bytes transcodeValid(ByteSpan& bytes, const char* from, const char* to) {
  Spool result;
  const std::optional<size_t> valid = system::transcode(
      asText(bytes), from, to, [&](std::string_view piece) { result.append(asBytes(piece)); });
  require(valid.has_value(),
          "this system knows no encoding '{}'; `iconv -l` lists its names, such as cp1252, latin1 "
          "and sjis",
          from);
  bytes = bytes.subspan(*valid);
  return result.finish();
}

/// The line on which `text` ends, counted from 1.
int64_t lastLineOf(std::string_view text) {
  int64_t line = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'))) ++line;
  }
  return line;
}

}  // namespace

Bytes transcode(ByteSpan bytes, const char* from, const char* to) {
  ByteSpan rest = bytes;
  Bytes result = transcodeValid(rest, from, to);
  require(rest.empty(), "the text is not valid {} at byte {}", from, bytes.size() - rest.size());
  return result;
}

bool isText(ByteSpan bytes) {
  const std::string_view start = asText(bytes).substr(0, 512);
  constexpr unsigned char kDosEnd = 0x1A, kEscape = 0x1B;
  return wideEncoding(start) != nullptr || std::ranges::none_of(start, [](unsigned char c) {
           return c < ' ' && (c < '\t' || c > '\r') && c != kDosEnd && c != kEscape;
         });
}

size_t validUtf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  int64_t done = 0;
  for (int32_t letter = 0; done < std::ssize(text);) {
    const int64_t length =
        bytes[done] < 0x80 ? 1 : utf8proc_iterate(bytes + done, std::ssize(text) - done, &letter);
    if (length < 0) break;
    done += length;
  }
  return done;
}

Bytes asUtf8(const Bytes& file, std::string encoding) {
  Bytes text = file;
  if (const char* wide = wideEncoding(asText(file.span))) {
    encoding = wide;
  } else if (asText(file.span).starts_with(kUtf8Mark)) {
    encoding.clear();
    text.span = file.span.subspan(kUtf8Mark.size());
  }
  ByteSpan rest = text.span;
  if (encoding.empty()) {
    text.span = rest.first(validUtf8(asText(rest)));
    rest = rest.subspan(text.span.size());
  } else {
    text = transcodeValid(rest, encoding.c_str(), "UTF-8");
  }
  if (rest.empty()) return text;
  fail(
      "line {} is not valid {}; save the file as UTF-8, or name its encoding, such as cp1252, with "
      "encoding= or --encoding",
      lastLineOf(asText(text.span)), encoding.empty() ? "UTF-8" : encoding);
}

std::string_view trimmed(std::string_view text) {
  while (const size_t length = spaceAt(text, false)) text.remove_prefix(length);
  while (const size_t length = spaceAt(text, true)) text.remove_suffix(length);
  return text;
}

std::string folded(std::string_view text) {
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    const size_t space = spaceAt(text, false);
    const char c = space > 0 ? ' ' : text.front();
    text.remove_prefix(std::max<size_t>(space, 1));
    if (c == ' ' && result.ends_with(' ')) continue;
    result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  if (std::ranges::all_of(result, [](unsigned char c) { return c < 0x80; })) return result;
  // Unicode's own case folding would go too far: it makes one word of "Maße" and "Masse".
  const auto lower = [](int32_t letter, void*) {
    return letter == U'ς' ? int32_t{U'σ'} : utf8proc_tolower(letter);
  };
  uint8_t* mapped = nullptr;
  const auto size =
      utf8proc_map_custom(reinterpret_cast<const uint8_t*>(result.data()), std::ssize(result),
                          &mapped, UTF8PROC_COMPOSE, lower, nullptr);
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  return size < 0 ? result : std::string(mapped, mapped + size);
}

}  // namespace regrad::data
