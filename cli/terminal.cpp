#include "terminal.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdio>

#include "system.hpp"

namespace regrad::cli {
namespace {

/// The bytes of the printable character that `text` starts with, or 0.
size_t printableLength(std::string_view text) {
  int32_t code = 0;
  const auto length =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return length > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC && !reorders ? length : 0;
}

size_t characters(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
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

detail::ProgressBar progressBar() {
  return {terminalColumns().has_value(), terminalColumns,
          [](const std::string& text) { std::fputs(text.c_str(), stderr); }};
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
