#include "data/csv.hpp"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "data/text.hpp"

namespace regrad::data {
namespace {

using namespace std::string_view_literals;

/// In order of trust: commas and spaces also turn up inside the cells of the others.
constexpr std::array kSeparators = {'\t', ';', '|', ',', ' '};

bool endsLine(char c) { return c == '\n' || c == '\r'; }
bool isDigit(char c) { return c >= '0' && c <= '9'; }

/// Takes `prefix` off `text`, if it is there.
bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<double> plainNumber(std::string_view text, char decimal) {
  double value = 0;
  const char *first = text.data(), *last = first + text.size();
  const auto [end, error] = fast_float::from_chars_advanced(
      first, last, value, fast_float::parse_options(fast_float::chars_format::general, decimal));
  if (error != std::errc() || end != last || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// "1,234,567.8" becomes "1234567.8". Anything that is not so grouped stays as it is.
std::string withoutGroups(std::string_view text, char decimal) {
  const auto digits = [&] { return std::ranges::find_if_not(text, isDigit) - text.begin(); };
  const auto marks = {
      decimal == '.' ? ","sv : "."sv, " "sv, "'"sv, "\u2019"sv, "\u00A0"sv, "\u202F"sv};
  const std::string whole(text);
  if (digits() < 1 || digits() > 3 || text.front() == '0') return std::string(text);
  std::string joined;
  do {
    if (!joined.empty() && digits() != 3) return std::string(whole);
    joined += text.substr(0, digits());
    text.remove_prefix(digits());
  } while (std::ranges::any_of(marks, [&](std::string_view mark) { return take(text, mark); }));
  return joined += text;
}

/// Takes the sign off a number, and says whether it was a minus.
bool takeSign(std::string_view& text) {
  if (take(text, "-") || take(text, "\u2212")) return true;
  take(text, "+");
  return false;
}

}  // namespace

Records::Records(std::string_view text, std::optional<char> separator) : rest_(text) {
  // Excel's way to state the separator.
  if (text.size() > 5 && folded(text.substr(0, 4)) == "sep=" && endsLine(text[5])) {
    separator = separator.value_or(text[4]);
    rest_.remove_prefix(5);
  }
  separator_ = separator ? *separator : likelySeparator();
}

/// The most trusted of those that split about as many records alike as any does.
char Records::likelySeparator() const {
  constexpr int kSample = 200;
  std::array<int, kSeparators.size()> alike{};
  for (size_t i = 0; i < kSeparators.size(); ++i) {
    Records trial = *this;
    trial.separator_ = kSeparators[i];
    std::map<size_t, int> widths;
    try {
      for (int seen = 0; seen < kSample && trial.next(); ++seen) {
        if (trial.cells_.size() > 1) alike[i] = std::max(alike[i], ++widths[trial.cells_.size()]);
      }
    } catch (const Error&) {  // what it split up to the stray quote still counts
      continue;
    }
  }
  const int best = std::ranges::max(alike);
  const auto* chosen = std::ranges::find_if(alike, [&](int count) { return 2 * count > best; });
  return chosen == alike.end() ? ',' : kSeparators[chosen - alike.begin()];
}

size_t Records::filled() const { return cells_.size() - std::ranges::count(cells_, ""sv); }

bool Records::next() {
  while (!rest_.empty()) {
    cells_.clear();
    unescaped_.clear();
    line_ = next_line_++;
    do {
      cells_.push_back(nextCell());
      skipSpaces();
    } while (!rest_.empty() && !endsLine(rest_.front()) &&
             (separator_ == ' ' || take(rest_, {&separator_, 1})));
    take(rest_, "\r");
    take(rest_, "\n");
    if (filled() > 0 || (keeps_empty_ && (cells_.size() > 1 || !unescaped_.empty()))) return true;
  }
  return false;
}

std::string_view Records::nextCell() {
  const std::string_view spaced = rest_;
  skipSpaces();
  if (take(rest_, "\"")) return keeps_quoted_spaces_ ? quotedCell() : trimmed(quotedCell());
  if (!keeps_plain_spaces_) return trimmed(plainCell());
  rest_ = spaced;
  return plainCell();
}

void Records::skipSpaces() {
  while (take(rest_, " ") || (separator_ != '\t' && take(rest_, "\t"))) {
  }
}

std::string_view Records::plainCell() {
  const auto* end = std::ranges::find_if(rest_, [&](char c) {
    return c == separator_ || endsLine(c) || (separator_ == ' ' && c == '\t');
  });
  const std::string_view cell(rest_.begin(), end);
  rest_.remove_prefix(cell.size());
  return cell;
}

std::string_view Records::quotedCell() {
  std::string& cell = unescaped_.emplace_back();
  for (bool doubled = true; doubled;) {
    const size_t quote = rest_.find('"');
    require(quote != std::string_view::npos, "line {}, column {}: the quote is never closed", line_,
            cells_.size() + 1);
    cell += rest_.substr(0, quote);
    rest_.remove_prefix(quote + 1);
    doubled = take(rest_, "\"");
    if (doubled) cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
  require(trimmed(plainCell()).empty(), "line {}, column {}: text follows the closing quote", line_,
          cells_.size() + 1);
  return cell;
}

std::optional<double> parseNumber(std::string_view cell, char decimal) {
  if (const std::optional<double> plain = plainNumber(cell, decimal)) return plain;
  const std::string word = folded(cell);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  const bool negative = takeSign(cell);
  if (cell.starts_with('-')) return std::nullopt;
  const std::optional<double> size = plainNumber(withoutGroups(cell, decimal), decimal);
  return size && negative ? -*size : size;
}

std::optional<std::string> parseDigits(std::string_view cell, char decimal) {
  const bool negative = takeSign(cell);
  const std::string number = withoutGroups(cell, decimal);
  const std::string digits = number.substr(0, number.find(decimal));
  const bool is_whole = number.find_first_not_of('0', digits.size() + 1) == std::string::npos;
  if (!is_whole || digits.empty() || !std::ranges::all_of(digits, isDigit)) return std::nullopt;
  return negative ? '-' + digits : digits;
}

bool isNumber(std::string_view cell) { return parseNumber(cell, '.') || parseNumber(cell, ','); }

bool isMissing(std::string_view cell) {
  constexpr std::array kSpellings = {""sv,    "NA"sv,  "N/A"sv,  "n/a"sv,  "#N/A"sv, "<NA>"sv,
                                     "NaN"sv, "nan"sv, "NULL"sv, "null"sv, "None"sv, "?"sv};
  return std::ranges::find(kSpellings, cell) != kSpellings.end();
}

}  // namespace regrad::data
