#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Separated values: RFC 4180 with any separator and line ending, and with spaces around cells.

namespace regrad::data {

/// Reads the records that are not empty, one at a time. A copy reads on from the same place.
class Records {
 public:
  /// Finds the separator where none is given. A space stands for any run of spaces and tabs.
  Records(std::string_view text, std::optional<char> separator);

  /// Throws, with line and column, on a stray quote. The cells last until the next call.
  bool next();
  /// From here on, a line of empty cells is a record too. A blank line still is none.
  void keepEmptyRecords() { keeps_empty_ = true; }
  /// From here on, a cell keeps the spaces within its quotes; and if `unquoted`, any others.
  void keepSpaces(bool unquoted) {
    keeps_quoted_spaces_ = true;
    keeps_plain_spaces_ = unquoted;
  }

  /// Without their quotes and outer spaces.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// A short record's last cells are empty.
  std::string_view cell(size_t column) const {
    return column < cells_.size() ? cells_[column] : "";
  }
  /// How many cells are not empty.
  size_t filled() const;
  /// Where the record starts, counted from 1.
  int64_t line() const { return line_; }
  char separator() const { return separator_; }

 private:
  std::string_view nextCell();
  std::string_view quotedCell();
  std::string_view plainCell();
  void skipSpaces();
  char likelySeparator() const;

  std::string_view rest_;
  char separator_ = ',';
  bool keeps_empty_ = false;
  bool keeps_quoted_spaces_ = false;
  bool keeps_plain_spaces_ = false;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
};

/// The number that a cell spells with this decimal mark, and perhaps with the other mark, spaces or
/// apostrophes between groups of three digits. "true" and "false" are 1 and 0. It is finite.
std::optional<double> parseNumber(std::string_view cell, char decimal);

/// The same with no rounding, as digits and perhaps a minus sign, where the cell has all the digits
/// of a whole number and no exponent.
std::optional<std::string> parseDigits(std::string_view cell, char decimal);

/// Whether it is a number with either mark.
bool isNumber(std::string_view cell);

/// Whether it is empty, or what R, pandas, a database or a spreadsheet writes for a missing value.
bool isMissing(std::string_view cell);

}  // namespace regrad::data
