#include "data/first_line.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <set>

#include "data/text.hpp"

namespace regrad::data {
namespace {

/// What a record has in the columns of words, folded, by position.
std::map<size_t, std::string> wordsIn(const Records& record, const std::vector<Column>& columns) {
  std::map<size_t, std::string> words;
  for (const Column& column : columns) {
    const std::string_view cell = record.cell(column.position);
    if (!column.holds_numbers && !cell.empty()) words.emplace(column.position, folded(cell));
  }
  return words;
}

/// What it has in the columns of numbers.
std::vector<double> numbersIn(const Records& record, const std::vector<Column>& columns) {
  std::vector<double> numbers;
  for (const Column& column : columns) {
    if (column.holds_numbers) numbers.push_back(roughNumber(record.cell(column.position)));
  }
  return numbers;
}

/// Whether numbers are in order like years or wavelengths, as chance would seldom have them.
bool isAxis(const std::vector<double>& numbers) {
  constexpr size_t kFewestEven = 3, kFewestUneven = 8;
  if (numbers.size() < kFewestEven) return false;
  const auto everyPair = [&](auto holds) {
    return std::ranges::adjacent_find(numbers, std::not_fn(holds)) == numbers.end();
  };
  const double step = numbers[1] - numbers[0];
  return everyPair([&](double a, double b) { return std::abs(b - a - step) < step * 1e-6; }) ||
         (numbers.size() >= kFewestUneven && (everyPair(std::less()) || everyPair(std::greater())));
}

/// Whether a record's numbers may be names: they alone form an axis, or each is far from all the
/// values below it.
bool numbersStandOut(Records records, const std::vector<Column>& columns) {
  const std::vector<double> first = numbersIn(records, columns);
  std::vector<double> low(first.size(), std::numeric_limits<double>::quiet_NaN()), high = low;
  bool is_only_axis = isAxis(first);
  int rows = 0;
  for (; rows < kSampledRecords && records.next(); ++rows) {
    const std::vector<double> row = numbersIn(records, columns);
    is_only_axis = is_only_axis && !isAxis(row);
    for (size_t i = 0; i < row.size(); ++i) {
      low[i] = std::fmin(low[i], row[i]);
      high[i] = std::fmax(high[i], row[i]);
    }
  }
  constexpr double kFar = 10;  // in ranges of the column
  bool are_far = rows > 1 && first.size() > 1;
  for (size_t i = 0; are_far && i < first.size(); ++i) {
    are_far = std::max(low[i] - first[i], first[i] - high[i]) > kFar * (high[i] - low[i]);
  }
  return are_far || (is_only_axis && rows > 0);
}

/// Whether the words of a column repeat below this record, as categories do and ids do not.
bool holdsCategories(Records records, size_t position) {
  std::set<std::string> words;
  size_t rows = 0;
  for (; rows < size_t{kSampledRecords} && records.next(); ++rows) {
    words.insert(folded(records.cell(position)));
  }
  return rows > 0 && 2 * words.size() <= rows;
}

/// What a line has above the columns of numbers.
struct AboveNumbers {
  size_t numbers = 0;
  bool counts = false;  ///< pandas names columns 0, 1, 2 where it has no better names
  std::optional<size_t> word, gap;

  AboveNumbers(const Records& line, const std::vector<Column>& columns) {
    size_t counted = 0;
    for (const Column& column : columns) {
      if (!column.holds_numbers) continue;
      const std::string_view cell = line.cell(column.position);
      if (cell == std::to_string(numbers)) ++counted;
      const bool is_index = column.position == 0 && cell.empty() && line.filled() > 1;
      if (isNumber(cell)) {
        ++numbers;
      } else if (!is_index) {
        (isMissing(cell) ? gap : word) = column.position;
      }
    }
    counts = counted == numbers && numbers >= 3;
  }
};

/// Whether a record has the name of each feature that the model was trained on.
bool namesKnownFeatures(const Records& record, const DatasetOptions& options) {
  const std::optional<Preprocessing::Table>& known = options.known.table;
  if (!known || !known->has_header || known->features.empty()) return false;
  // A row may well hold a few small numbers.
  const auto isNamed = [&](size_t place) { return record.cell(place) == known->names[place]; };
  return known->features.size() > 2 && std::ranges::all_of(known->features, isNamed);
}

}  // namespace

double roughNumber(std::string_view cell) {
  if (const std::optional<double> number = parseNumber(cell, '.')) return *number;
  return parseNumber(cell, ',').value_or(std::numeric_limits<double>::quiet_NaN());
}

bool namesTheTarget(const Records& record, const DatasetOptions& options) {
  std::set<std::string> names;
  for (const std::string& name : options.target) names.insert(folded(name));
  if (names.empty()) {
    for (const std::string_view name : kTargetNames) names.emplace(name);
    for (const TensorInfo& target : options.targets) names.insert(folded(target.name));
  }
  return std::ranges::any_of(record.cells(), [&](std::string_view cell) {
    return !isNumber(cell) && names.contains(folded(cell));
  });
}

size_t recurringWords(const Records& record, const std::vector<Column>& columns) {
  std::map<size_t, std::string> unseen = wordsIn(record, columns);
  const size_t all = unseen.size();
  for (Records below = record; !unseen.empty() && below.next();) {
    if (below.cells() == record.cells()) continue;  // as a header is, where files were joined
    std::erase_if(unseen,
                  [&](const auto& word) { return folded(below.cell(word.first)) == word.second; });
  }
  return all - unseen.size();
}

FirstLine judgeFirstLine(const Records& first, const std::vector<Column>& columns,
                         const DatasetOptions& options) {
  using Kind = FirstLine::Kind;
  if (namesKnownFeatures(first, options)) return {Kind::header};
  const AboveNumbers above(first, columns);
  const bool is_named = namesTheTarget(first, options);
  if (above.word) {
    const bool is_header = above.numbers == 0 || above.counts || is_named;
    return {is_header ? Kind::header : Kind::unclear, *above.word};
  }

  // A label turns up again in its column, and a name does not.
  const std::map<size_t, std::string> words = wordsIn(first, columns);
  const size_t recurring = recurringWords(first, columns);
  if (recurring > 0 && (above.numbers > 0 || recurring == words.size())) return {Kind::row};
  if (is_named) return {Kind::header};
  if (above.numbers == 0) {
    if (words.empty()) return {Kind::row};
    const bool is_header = recurring == 0 && !above.gap;
    return {is_header ? Kind::header : Kind::unclear, words.begin()->first};
  }
  for (const auto& [position, word] : words) {
    if (holdsCategories(first, position)) return {Kind::unclear, position};
  }
  const bool may_be_names = above.counts || numbersStandOut(first, columns);
  return {may_be_names ? Kind::unclear : Kind::row, columns[0].position};
}

}  // namespace regrad::data
