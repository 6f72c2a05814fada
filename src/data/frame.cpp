#include "data/frame.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "data/spool.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

void appendQuoted(std::string& line, std::string_view cell) {
  line += '"';
  for (const char c : cell) line.append(c == '"' ? 2 : 1, c);
  line += '"';
}

/// As Python prints it.
std::string spelledNumber(const Tensor& values, int64_t row, char decimal) {
  const DType dtype = values.dtype();
  if (dtype == DType::boolean) return elementOf<int64_t>(values, row) != 0 ? "True" : "False";
  if (isSigned(dtype)) return std::to_string(elementOf<int64_t>(values, row));
  if (isUnsigned(dtype)) return std::to_string(elementOf<uint64_t>(values, row));
  const auto value = elementOf<double>(values, row);
  if (std::isnan(value)) return "";
  std::string text =
      dtype == DType::float64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  std::ranges::replace(text, '.', decimal);
  return text;
}

}  // namespace

std::string cellOf(const DataFrame::Column& column, int64_t row, char decimal) {
  if (column.values.dtype() != DType::string) return spelledNumber(column.values, row, decimal);
  const std::string_view word = column.values.values<std::string_view>()[row];
  require(validUtf8(word) == word.size(), "row {} of the column '{}' is not valid UTF-8", row,
          column.name);
  return std::string(word);
}

void checkFrame(const DataFrame& frame) {
  require(!frame.columns.empty(), "it has no columns");
  for (const auto& [name, values] : frame.columns) {
    const bool has_cells = values.dtype() == DType::string || isComputable(values.dtype());
    require(has_cells && values.shape().size() == 1,
            "the column '{}' must be a vector of numbers, booleans or strings", name);
    const DataFrame::Column& first = frame.columns[0];
    require(values.size() == first.values.size(), "the column '{}' has {} rows, but '{}' has {}",
            name, values.size(), first.name, first.values.size());
  }
}

Bytes frameAsCsv(const DataFrame& frame, char decimal) {
  checkFrame(frame);
  Spool text;
  std::string line;
  for (int64_t row = -1; row < frame.columns[0].values.size(); ++row) {
    line.clear();
    for (const DataFrame::Column& column : frame.columns) {
      appendQuoted(line, row < 0 ? column.name : cellOf(column, row, decimal));
      line += ',';
    }
    line.back() = '\n';
    text.append(asBytes(line));
  }
  return text.finish();
}

}  // namespace regrad::data
