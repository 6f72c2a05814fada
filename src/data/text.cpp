#include "data/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <cwctype>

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

/// Lowers the letters of two bytes, which take in the Latin, Greek and Cyrillic alphabets.
void lowerPair(char& first, char& second) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr || (first & 0xE0) != 0xC0 || (second & 0xC0) != 0x80) return;
  const wint_t lower = towlower_l((first & 0x1F) << 6 | (second & 0x3F), unicode);
  if (lower < 0x80 || lower > 0x7FF) return;
  first = static_cast<char>(0xC0 | lower >> 6);
  second = static_cast<char>(0x80 | (lower & 0x3F));
}

/// macOS spells an accented letter as the plain one and a combining mark. This joins such a pair at
/// the end of `text`, for the lower-case letters of Latin-1.
void composeLast(std::string& text) {
  // Of U+00E0 to U+00FF in turn: the plain letter, and the last byte of the mark.
  constexpr std::string_view kLetters = "aaaaaa ceeeeiiii nooooo  uuuuy y";
  constexpr std::string_view kMarks =
      "\x80\x81\x82\x83\x88\x8A \xA7\x80\x81\x82\x88\x80\x81\x82\x88"
      " \x83\x80\x81\x82\x83\x88  \x80\x81\x82\x88\x81 \x88";
  if (text.size() < 3 || text[text.size() - 2] != '\xCC') return;
  const size_t letter = text.size() - 3;
  for (size_t i = 0; i < kLetters.size(); ++i) {
    if (text[letter] != kLetters[i] || text.back() != kMarks[i]) continue;
    text.replace(letter, 3, {'\xC3', static_cast<char>(0xA0 + i)});
    return;
  }
}

}  // namespace

Bytes transcode(ByteSpan bytes, const char* from, const char* to) {
  iconv_t state = iconv_open(to, from);
  require(reinterpret_cast<intptr_t>(state) != -1, "this system cannot convert {}", from);
  const std::shared_ptr<void> closer(state, iconv_close);
  char* next = const_cast<char*>(asText(bytes).data());
  Spool result;
  for (size_t left = bytes.size(); left > 0;) {
    std::array<char, 1 << 14> piece;
    char* end = piece.data();
    size_t room = piece.size();
    const bool stopped = iconv(state, &next, &left, &end, &room) == static_cast<size_t>(-1);
    require(!stopped || errno == E2BIG, "the text is not valid {} at byte {}", from,
            bytes.size() - left);
    result.append(asBytes({piece.data(), end}));
  }
  return result.finish();
}

bool isText(ByteSpan bytes) {
  const std::string_view start = asText(bytes).substr(0, 512);
  constexpr unsigned char kDosEnd = 0x1A;
  return wideEncoding(start) != nullptr || std::ranges::none_of(start, [](unsigned char c) {
           return c < ' ' && c != '\t' && c != '\n' && c != '\r' && c != kDosEnd;
         });
}

Bytes asUtf8(const Bytes& file) {
  const std::string_view text = asText(file.span);
  if (const char* encoding = wideEncoding(text)) return transcode(file.span, encoding, "UTF-8");
  return {file.span.subspan(text.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0), file.owner};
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
    if (result.size() >= 2) lowerPair(result[result.size() - 2], result.back());
    composeLast(result);
  }
  return result;
}

}  // namespace regrad::data
