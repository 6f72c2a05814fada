#include "data/layout.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/first_line.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

/// How many cells most records fill. Of two counts that are as common, the later.
size_t usualWidth(Records records) {
  std::map<size_t, int> counts;
  size_t usual = 0;
  for (int seen = 0; seen < kSampledRecords && records.next(); ++seen) {
    if (++counts[records.filled()] >= counts[usual]) usual = records.filled();
  }
  return usual;
}

/// The columns that hold anything, from the record that `records` is at. That one may be a header,
/// so it says nothing of their kinds unless it is alone.
std::vector<Column> columnsFrom(Records records) {
  struct Tally {
    int numbers = 0, fractions = 0, words = 0, missing = 0;
  };
  std::map<size_t, Tally> tallies;
  const size_t width = records.cells().size();
  int seen = 0;
  do {
    if (seen == 1) std::ranges::for_each(tallies, [](auto& entry) { entry.second = {}; });
    for (size_t i = 0; i < width; ++i) {
      const std::string_view cell = records.cell(i);
      if (cell.empty()) continue;
      Tally& tally = tallies[i];
      if (const double number = roughNumber(cell); !std::isnan(number)) {
        ++tally.numbers;
        if (number != std::trunc(number)) ++tally.fractions;
      } else {
        ++(isMissing(cell) ? tally.missing : tally.words);
      }
    }
  } while (++seen < kSampledRecords && records.next());
  std::vector<Column> columns;
  columns.reserve(tallies.size());
  for (const auto& [position, tally] : tallies) {
    // With no number beside it, "None" may well be a word.
    const int words = tally.words + (tally.numbers == 0 ? tally.missing : 0);
    columns.push_back({.position = position,
                       .holds_numbers = tally.numbers >= words,
                       .holds_fractions = tally.fractions > 0});
  }
  return columns;
}

/// A first cell such as "#1002" or "#N/A" also begins a row, so the rest of the line must show
/// that it is none.
bool isComment(const Records& record, const std::vector<Column>& columns) {
  const std::string_view first = record.cell(0);
  if (!first.starts_with('#') || isMissing(first) || columns.size() < 2) return false;
  const bool is_prose = first == "#" || first.starts_with("# ");
  if (record.cells().size() < columns.size()) {
    return is_prose || std::ranges::none_of(record.cells(), isNumber);
  }
  return record.filled() == 1 && (is_prose || columns[0].holds_numbers);
}

/// A title is narrower than the table. So is a header above an index, and a row with a gap.
bool mayBeTitle(const Records& record, size_t width, const DatasetOptions& options) {
  const size_t filled = record.filled();
  if (filled >= width) return false;
  const size_t numbers = std::ranges::count_if(record.cells(), isNumber);
  if (record.cell(0).empty() && filled > 1 && filled + 1 == width) return false;
  return 2 * numbers <= filled && (filled < 2 || !namesTheTarget(record, options));
}

/// Whether a narrow line can be neither a row with gaps nor a header that lacks some names.
bool mustBeTitle(const Records& record, const std::vector<Column>& columns) {
  if (isComment(record, columns)) return true;
  const auto isValue = [](std::string_view cell) {
    return !cell.empty() && (isNumber(cell) || isMissing(cell));
  };
  const bool is_short = record.cells().size() <= columns.back().position;
  const bool is_padded = record.filled() == 1 && !record.cell(columns[0].position).empty();
  return (is_short || is_padded) && std::ranges::none_of(record.cells(), isValue) &&
         recurringWords(record, columns) == 0;
}

/// The record that `records` is at is the header.
void takeHeader(Layout& layout, const Records& records) {
  layout.has_header = true;
  layout.body = records;
  for (Column& column : layout.columns) column.name = records.cell(column.position);
}

}  // namespace

std::string Column::describe() const {
  return fmt::format("column {}{}", position + 1, name.empty() ? "" : " ('" + name + "')");
}

bool Column::isCalled(std::string_view given) const {
  return name.empty() ? given == std::to_string(position + 1) : folded(name) == folded(given);
}

bool Layout::isAside(const Records& record) const {
  if (is_frame) return false;
  if (isComment(record, columns)) return true;
  const auto repeats = [&](const Column& c) { return record.cell(c.position) == c.name; };
  // A row may well equal a header of numbers.
  const auto isWord = [](const Column& c) { return !c.name.empty() && !isNumber(c.name); };
  return has_header && std::ranges::all_of(columns, repeats) &&
         std::ranges::any_of(columns, isWord);
}

Layout findLayout(Records records, const DatasetOptions& options, std::vector<std::string>& notes) {
  const size_t width = usualWidth(records);
  require(width > 0, "it has no rows");
  const Records top = records;
  Layout layout{top};
  int64_t title_end = 0;
  const auto skipTitle = [&](auto isTitle) {
    layout.body = records = top;
    title_end = 0;
    while (records.next() && isTitle()) {
      title_end = records.line();
      layout.body = records;
    }
    layout.columns = columnsFrom(records);
    return judgeFirstLine(records, layout.columns, options);
  };
  FirstLine first = skipTitle([&] { return mayBeTitle(records, width, options); });
  // No row stands above a header. With no header below it, a narrow line may be the table's first.
  if (title_end > 0 && (first.kind == FirstLine::Kind::row || options.table.header == false)) {
    const int64_t last = title_end;
    first =
        skipTitle([&] { return records.line() <= last && mustBeTitle(records, layout.columns); });
  }
  if (title_end > 0) notes.push_back(fmt::format("the title, to line {}, is skipped", title_end));

  require(options.table.header.has_value() || first.kind != FirstLine::Kind::unclear,
          "line {}, column {}: '{}' leaves it open whether the line is a header or a row; say "
          "which with header=, or with --header or --no-header",
          records.line(), first.doubt + 1, records.cell(first.doubt));
  if (!options.table.header.value_or(first.kind == FirstLine::Kind::header)) return layout;
  takeHeader(layout, records);
  std::string& name = layout.columns.front().name;
  if (name.starts_with('#') && name.size() > 1) name = trimmed(name.substr(1));  // as savetxt's
  return layout;
}

Layout frameLayout(Records records) {
  records.keepEmptyRecords();
  records.next();
  Layout layout{.body = records, .columns = columnsFrom(records), .is_frame = true};
  takeHeader(layout, records);
  return layout;
}

}  // namespace regrad::data
