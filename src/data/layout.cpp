#include "data/layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "data/text.hpp"

namespace regrad::data {
namespace {

constexpr int kSample = 200;

/// How many cells most records fill. Of two counts that are as common, the later.
size_t usualWidth(Records records) {
  std::map<size_t, int> counts;
  size_t usual = 0;
  for (int seen = 0; seen < kSample && records.next(); ++seen) {
    if (++counts[records.filled()] >= counts[usual]) usual = records.filled();
  }
  return usual;
}

/// The columns that hold anything, from the record that `records` is at. That one may be a header,
/// so it says nothing of their kinds unless it is alone.
std::vector<Column> columnsFrom(Records records) {
  struct Tally {
    int numbers = 0, words = 0;
  };
  std::map<size_t, Tally> tallies;
  const size_t width = records.cells().size();
  int seen = 0;
  do {
    if (seen == 1) std::ranges::for_each(tallies, [](auto& entry) { entry.second = {}; });
    for (size_t i = 0; i < width; ++i) {
      if (records.cell(i).empty()) continue;
      ++(isNumber(records.cell(i)) ? tallies[i].numbers : tallies[i].words);
    }
  } while (++seen < kSample && records.next());
  std::vector<Column> columns;
  columns.reserve(tallies.size());
  for (const auto& [position, tally] : tallies) {
    columns.push_back({.position = position, .holds_numbers = tally.numbers >= tally.words});
  }
  return columns;
}

bool namesTheTarget(const Records& record, const DatasetOptions& options) {
  std::set<std::string> names;
  for (const std::string& name : options.target) names.insert(folded(name));
  if (names.empty()) names = {"target", "label"};
  return std::ranges::any_of(record.cells(), [&](std::string_view cell) {
    return !isNumber(cell) && names.contains(folded(cell));
  });
}

/// A title is narrower than the table. So is a header above an index, and a row with a gap.
bool isTitle(const Records& record, size_t width, const DatasetOptions& options) {
  const size_t filled = record.filled();
  if (filled >= width) return false;
  const size_t numbers = std::ranges::count_if(record.cells(), isNumber);
  if (record.cell(0).empty() && filled > 1 && filled + 1 == width) return false;
  return 2 * numbers <= filled && (filled < 2 || !namesTheTarget(record, options));
}

bool isHeader(const Records& first, const std::vector<Column>& columns,
              const DatasetOptions& options) {
  if (options.table.header) return *options.table.header;
  if (namesTheTarget(first, options)) return true;
  const Column* word = nullptr;
  size_t numbers = 0, counted = 0;
  for (const Column& column : columns) {
    const std::string_view cell = first.cell(column.position);
    if (!column.holds_numbers || cell.empty()) continue;
    if (cell == std::to_string(numbers)) ++counted;
    if (isNumber(cell)) {
      ++numbers;
    } else {
      word = &column;
    }
  }
  if (numbers == 0) return true;
  // pandas names columns 0, 1, 2 where it has no better names.
  const bool counts = counted == numbers && numbers >= 3;
  if (counts == (word != nullptr)) return counts;
  fail(
      "line {}, column {}: '{}' leaves it open whether the line is a header or a row; say which "
      "with header= or --header",
      first.line(), (word != nullptr ? *word : columns[0]).position + 1,
      first.cell((word != nullptr ? *word : columns[0]).position));
}

}  // namespace

std::string Column::describe() const {
  return fmt::format("column {}{}", position + 1, name.empty() ? "" : " ('" + name + "')");
}

bool Column::isCalled(std::string_view given) const {
  return name.empty() ? given == std::to_string(position + 1) : folded(name) == folded(given);
}

Layout findLayout(Records records, const DatasetOptions& options, std::vector<std::string>& notes) {
  const size_t width = usualWidth(records);
  require(width > 0, "it has no rows");
  Layout layout{records};
  int64_t title_end = 0;
  while (records.next() && isTitle(records, width, options)) {
    title_end = records.line();
    layout.body = records;
  }
  if (title_end > 0) notes.push_back(fmt::format("the title, to line {}, is skipped", title_end));

  layout.columns = columnsFrom(records);
  layout.has_header = isHeader(records, layout.columns, options);
  if (!layout.has_header) return layout;
  layout.body = records;
  for (Column& column : layout.columns) column.name = records.cell(column.position);
  std::string& first = layout.columns.front().name;
  if (first.starts_with('#') && first.size() > 1) first = trimmed(first.substr(1));  // as savetxt's
  return layout;
}

}  // namespace regrad::data
