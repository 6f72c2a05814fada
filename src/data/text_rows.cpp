#include "data/text_rows.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/element.hpp"
#include "base/ints.hpp"
#include "data/csv.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

int64_t rowCount(const NamedTensors& results) {
  require(!results.empty(), "there is nothing to write");
  const auto rowsOf = [](const Tensor& array) {
    return array.shape().empty() ? 1 : array.shape()[0];
  };
  const auto& [first_name, first] = results[0];
  for (const auto& [name, array] : results) {
    require(rowsOf(array) == rowsOf(first),
            "'{}' has {} rows and '{}' has {}, so they make no table; name an npz", first_name,
            rowsOf(first), name, rowsOf(array));
  }
  return rowsOf(first);
}

std::span<const int64_t> rowShape(const Tensor& array) {
  return std::span(array.shape()).subspan(array.shape().empty() ? 0 : 1);
}

int64_t rowWidth(const Tensor& array) {
  return product(Ints(rowShape(array).begin(), rowShape(array).end()));
}

/// With the fewest digits that give it back.
std::string numberAt(const Tensor& array, int64_t i) {
  if (array.dtype() == DType::boolean) return elementOf<int64_t>(array, i) != 0 ? "true" : "false";
  return withWideType(array.dtype(), [&]<class T>(T) {
    const T value = elementOf<T>(array, i);
    const bool is_single = std::is_floating_point_v<T> && array.dtype() != DType::float64;
    return is_single ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
  });
}

/// A spreadsheet runs what begins with one of four signs, unless an apostrophe comes first. It may
/// also split a line at any of the usual separators.
std::string csvCell(std::string_view text) {
  const std::string_view bare = trimmed(text);
  const size_t start = bare.find_first_not_of("\r\n");
  const bool is_formula = start != std::string_view::npos &&
                          std::string_view("=+-@").find(bare[start]) != std::string_view::npos &&
                          !isNumber(bare);
  std::string cell = (is_formula ? "'" : "") + std::string(text);
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos && bare.size() == text.size())
    return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string jsonText(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Nested lists of that shape, of the elements from `next` on.
void appendJson(std::string& line, const Tensor& array, std::span<const int64_t> shape,
                int64_t& next) {
  if (!shape.empty()) {
    line += '[';
    for (int64_t i = 0; i < shape[0]; ++i)
      appendJson(line += i > 0 ? ", " : "", array, shape.subspan(1), next);
    line += ']';
    return;
  }
  const int64_t i = next++;
  if (array.dtype() == DType::string) {
    line += jsonText(array.values<std::string_view>()[i]);
  } else {
    line += std::isfinite(elementOf<double>(array, i)) ? numberAt(array, i) : "null";
  }
}

}  // namespace

std::string csvHeader(const NamedTensors& results, char separator) {
  std::string line;
  for (const auto& [name, array] : results) {
    const int64_t width = rowWidth(array);
    for (int64_t i = 0; i < width; ++i)
      line += csvCell(width == 1 ? name : fmt::format("{}_{}", name, i)) + separator;
  }
  require(!line.empty(), "the results are empty, so they make no table");
  line.back() = '\n';
  return line;
}

std::string csvLines(const NamedTensors& results, char separator) {
  std::string lines;
  for (int64_t row = 0, rows = rowCount(results); row < rows; ++row) {
    for (const auto& [name, array] : results) {
      for (int64_t width = rowWidth(array), i = row * width; i < (row + 1) * width; ++i) {
        lines += array.dtype() == DType::string ? csvCell(array.values<std::string_view>()[i])
                                                : numberAt(array, i);
        lines += separator;
      }
    }
    lines.back() = '\n';
  }
  return lines;
}

std::string jsonLines(const NamedTensors& results) {
  std::string lines;
  for (int64_t row = 0, rows = rowCount(results); row < rows; ++row) {
    for (const char* before = "{"; const auto& [name, array] : results) {
      lines += std::exchange(before, ", ") + jsonText(name) + ": ";
      int64_t next = row * rowWidth(array);
      appendJson(lines, array, rowShape(array), next);
    }
    lines += "}\n";
  }
  return lines;
}

}  // namespace regrad::data
