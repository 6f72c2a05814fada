#include "terminal.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

namespace regrad::cli {
namespace {

bool isContinuation(unsigned char byte) { return (byte & 0xC0) == 0x80; }

/// The bytes of the printable character that `text` starts with, or 0.
size_t printableLength(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return first >= ' ' && first != 0x7F ? 1 : 0;

  const size_t length = std::countl_one(first);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7F >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (!isContinuation(byte)) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  // Below these lie the C1 controls, and long spellings of shorter characters.
  constexpr std::array<char32_t, 3> kLowest = {0xA0, 0x800, 0x10000};
  const bool valid = code >= kLowest[length - 2] && code <= 0x10FFFF && (code & ~0x7FF) != 0xD800;
  const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return valid && !reorders ? length : 0;
}

size_t characters(const std::string& text) {
  return text.size() - std::ranges::count_if(text, isContinuation);
}

}  // namespace

std::string harmless(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printableLength(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

void note(std::string_view message) {
  while (!message.empty()) {
    const std::string_view line = message.substr(0, message.find('\n'));
    std::fprintf(stderr, "%s\n", harmless(line).c_str());
    message.remove_prefix(std::min(line.size() + 1, message.size()));
  }
}

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) note("warning: " + warning);
}

void printTable(const std::vector<Row>& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], characters(harmless(row[i])));
    }
  }
  for (const Row& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = harmless(row[i]);
      line += cell;
      if (i + 1 < row.size()) line.append(widths[i] - characters(cell) + 2, ' ');
    }
    fmt::print("{}\n", line);
  }
}

std::string shapeText(const TensorInfo& info) {
  if (!info.has_rank) return "[...]";
  std::vector<std::string> axes;
  for (const Axis& axis : info.shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    const auto* name = std::get_if<std::string>(&axis);
    axes.push_back(size != nullptr ? std::to_string(*size) : name != nullptr ? *name : "?");
  }
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

std::string shapeText(const std::vector<int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string quotedNames(const std::vector<std::string>& names) {
  return names.empty() ? "none" : fmt::format("'{}'", fmt::join(names, "', '"));
}

std::vector<std::string> namesOf(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> names(infos.size());
  std::ranges::transform(infos, names.begin(), &TensorInfo::name);
  return names;
}

}  // namespace regrad::cli
