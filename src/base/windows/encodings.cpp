#include "base/encodings.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <map>
#include <utility>

#include "base/windows/win32.hpp"

namespace regrad::system {
namespace {

// Windows has numbers for these, but does not convert them.
constexpr UINT kUtf16 = 1200, kUtf16Big = 1201, kUtf32 = 12000, kUtf32Big = 12001;

/// The code page of one of iconv's names, or 0.
UINT codePageOf(std::string name) {
  std::erase_if(name, [](char c) { return c == '-' || c == '_'; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  static const std::map<std::string, UINT> named = {
      {"utf8", CP_UTF8}, {"utf16", kUtf16},   {"utf16le", kUtf16},    {"utf16be", kUtf16Big},
      {"utf32", kUtf32}, {"utf32le", kUtf32}, {"utf32be", kUtf32Big}, {"latin1", 28591},
      {"latin2", 28592}, {"latin9", 28605},   {"koi8r", 20866},       {"macintosh", 10000},
      {"sjis", 932},     {"shiftjis", 932},   {"gbk", 936},           {"gb2312", 936},
      {"euckr", 949},    {"big5", 950}};
  if (named.contains(name)) return named.at(name);
  for (const auto& [prefix, base] :
       {std::pair<std::string, UINT>{"cp", 0}, {"windows", 0}, {"ibm", 0}, {"iso8859", 28590}}) {
    UINT number = 0;
    CPINFO info{};
    const char* end = name.data() + name.size();
    // Pages of longer letters have states too, and the first four numbers stand for others.
    if (name.starts_with(prefix) && std::from_chars(&name[prefix.size()], end, number).ptr == end &&
        base + number > 3 && GetCPInfo(base + number, &info) && info.MaxCharSize <= 2) {
      return base + number;
    }
  }
  return 0;
}

size_t unitBytes(UINT page) {
  return page == kUtf16 || page == kUtf16Big ? 2 : page == kUtf32 || page == kUtf32Big ? 4 : 1;
}

/// The place of a unit's byte of that significance.
size_t placeOf(size_t byte, UINT page) {
  return page == kUtf16Big || page == kUtf32Big ? unitBytes(page) - 1 - byte : byte;
}

bool isSurrogate(char32_t unit) { return unit >= 0xD800 && unit < 0xE000; }

/// Takes the first letter off `text`, if it is valid.
std::optional<char32_t> takeLetter(std::string_view& text, UINT page) {
  const size_t width = unitBytes(page);
  std::array<char32_t, 2> units{};
  size_t length = width;
  if (width > 1) {
    for (size_t i = 0; i < std::min(2 * width, text.size() / width * width); ++i) {
      units[i / width] |= char32_t{static_cast<uint8_t>(text[i])} << 8 * placeOf(i % width, page);
    }
    if (width == 2 && IS_HIGH_SURROGATE(units[0])) length = 4;
  } else {
    const auto lead = static_cast<uint8_t>(text[0]);
    length =
        page == CP_UTF8 ? std::max(std::countl_one(lead), 1) : 1 + IsDBCSLeadByteEx(page, lead);
    std::array<wchar_t, 2> wide{};
    if (length > text.size() ||
        MultiByteToWideChar(page, MB_ERR_INVALID_CHARS, text.data(), length, wide.data(), 2) == 0) {
      return std::nullopt;
    }
    units = {wide[0], wide[1]};
  }
  const char32_t letter = width < 4 && IS_SURROGATE_PAIR(units[0], units[1])
                              ? 0x10000 + ((units[0] & 0x3FF) << 10) + (units[1] & 0x3FF)
                              : units[0];
  if (length > text.size() || isSurrogate(letter) || letter > 0x10FFFF) return std::nullopt;
  text.remove_prefix(length);
  return letter;
}

void appendLetter(std::string& text, char32_t letter, UINT page) {
  if (page != CP_UTF8) {
    for (size_t i = 0; i < 4; ++i) text += static_cast<char>(letter >> 8 * placeOf(i, page));
    return;
  }
  const int more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
  text += static_cast<char>((more == 0 ? 0 : 0xFF80 >> more) | letter >> 6 * more);
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (letter >> 6 * i & 0x3F));
}

}  // namespace

// It writes only UTF-8 and UTF-32, which is all that Regrad asks for.
std::optional<size_t> transcode(std::string_view text, const char* from, const char* to,
                                FunctionRef<void(std::string_view)> sink) {
  UINT source = codePageOf(from);
  const UINT target = codePageOf(to);
  if (source == 0 || (target != CP_UTF8 && unitBytes(target) != 4)) return std::nullopt;
  std::string_view rest = text;
  // A name that gives no byte order leaves it to a mark.
  if (unitBytes(source) > 1 && std::isdigit(std::string_view(from).back()) != 0) {
    for (const UINT order : {source, source + 1}) {
      if (std::string_view after = text; takeLetter(after, order) == U'\uFEFF') {
        source = order;
        rest = after;
      }
    }
  }
  std::string piece;
  while (const auto letter = rest.empty() ? std::nullopt : takeLetter(rest, source)) {
    appendLetter(piece, *letter, target);
    if (piece.size() >= 1 << 14) sink(std::exchange(piece, {}));
  }
  sink(piece);
  return text.size() - rest.size();
}

}  // namespace regrad::system
