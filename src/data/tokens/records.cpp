#include "data/tokens/records.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/mapped_files.hpp"
#include "data/csv.hpp"
#include "data/files.hpp"
#include "data/frame.hpp"
#include "data/sources.hpp"
#include "data/text.hpp"
#include "data/tokens/text_model.hpp"

namespace regrad::data {
namespace {

using Names = std::vector<std::string>;
constexpr std::array<std::string_view, 4> kTextFields = {"messages", "prompt", "anchor", "text"};
constexpr std::string_view kBlank = " \t\r\n";

bool namesText(std::string_view name) { return std::ranges::count(kTextFields, folded(name)) > 0; }

void visitAt(const std::string& place, FunctionRef<void()> visit) {
  pollInterrupt();
  try {
    visit();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

Record parsedJson(std::string_view text) try {
  constexpr int kDeepest = 64;
  return Record::parse(text, [](int depth, Record::parse_event_t, Record&) {
    require(depth < kDeepest, "it is nested too deeply");
    return true;
  });
} catch (const Record::exception& error) {
  const std::string_view cause = error.what();
  fail("it is not valid JSON: {:.200}", cause.substr(std::min(cause.find(": ") + 2, cause.size())));
}

bool isJson(const std::filesystem::path& path, std::string_view text) {
  const size_t first = text.find_first_not_of(kBlank);
  return first != std::string_view::npos &&
         (text[first] == '{' || text[first] == '[' || path.extension() == ".jsonl");
}

void forEachJsonRecord(std::string_view text, RecordVisitor visit) {
  const auto take = [&](const Record& record, const std::string& place) {
    require(record.is_object(), R"(a record is an object such as {{"text": "..."}}, not {})",
            record.type_name());
    visit(record, place);
  };
  if (text[text.find_first_not_of(kBlank)] == '[') {
    for (int64_t number = 1; const Record& record : parsedJson(text)) {
      const std::string place = fmt::format("record {}", number++);
      visitAt(place, [&] { take(record, place); });
    }
    return;
  }
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    if (trimmed(line).empty()) continue;
    const std::string place = fmt::format("line {}", number);
    visitAt(place, [&] { take(parsedJson(line), place); });
  }
}

/// At the header: the first line, below any title, that names a field of text. Prose is full of
/// separators, so only that line can tell which one the table has.
std::optional<Records> findHeader(std::string_view text, const DatasetOptions& options) {
  constexpr int kMostTitleLines = 8;
  Names wanted = options.table.columns;
  if (wanted.empty() && options.known.text) wanted = options.known.text->fields;
  const auto isWanted = [&](std::string_view cell) {
    return namesText(cell) || std::ranges::count(wanted, folded(cell), folded) > 0;
  };
  std::optional<Records> best;
  for (const char separator : {'\t', ';', '|', ','}) {
    Records records(text, options.table.separator.value_or(separator));
    try {
      for (int line = 0; line < kMostTitleLines && records.next(); ++line) {
        if (std::ranges::none_of(records.cells(), isWanted)) continue;
        if (!best || records.line() < best->line()) best = records;
        break;
      }
    } catch (const Error&) {
      continue;  // a quote is stray where the separator is wrong
    }
  }
  return best;
}

/// With the line breaks that it had before Windows saved it.
std::string withPlainBreaks(std::string_view cell) {
  std::string text;
  for (size_t i = 0; i < cell.size(); ++i) {
    if (!cell.substr(i).starts_with("\r\n")) text += cell[i];
  }
  return text;
}

void forEachTableRecord(std::string_view text, const DatasetOptions& options, RecordVisitor visit) {
  const bool hasHeader = options.table.header.value_or(true);
  Records records(text, options.table.separator);
  Names names;
  // People who type a space after each separator do so in the header too.
  bool isSpaced = true;
  if (hasHeader) {
    const std::optional<Records> found = findHeader(text, options);
    records = Records(text, found ? found->separator() : records.separator());
    records.keepSpaces(true);
    while (records.next() && found && records.line() < found->line()) {
    }
    isSpaced =
        std::ranges::any_of(records.cells(), [](auto cell) { return trimmed(cell) != cell; });
    for (const std::string_view cell : records.cells()) names.emplace_back(trimmed(cell));
  }
  records.keepSpaces(!isSpaced);
  while (records.next()) {
    const std::vector<std::string_view>& cells = records.cells();
    const auto isBlank = [](std::string_view cell) { return trimmed(cell).empty(); };
    if (std::ranges::all_of(cells, isBlank) || std::ranges::equal(cells, names, {}, trimmed))
      continue;
    if (names.empty()) {
      for (size_t i = 1; i <= cells.size(); ++i) names.push_back(std::to_string(i));
    }
    const std::string place = fmt::format("line {}", records.line());
    visitAt(place, [&] {
      Record record = Record::object();
      for (size_t i = 0; i < std::max(names.size(), cells.size()); ++i) {
        require(i < names.size() || isBlank(cells[i]),
                "it has {} cells, and the table {} columns; put quotes around text with a '{}'",
                cells.size(), names.size(), records.separator());
        if (i >= names.size() || names[i].empty()) continue;
        require(!record.contains(names[i]), "two columns are named '{}'", names[i]);
        record[names[i]] = withPlainBreaks(records.cell(i));
      }
      visit(record, place);
    });
  }
}

/// Whether a row is one of token ids, perhaps with a word as its label.
bool isRowOfNumbers(const std::vector<std::string>& cells) {
  const auto isProse = [](const std::string& cell) {
    return trimmed(cell).find(' ') != std::string_view::npos;
  };
  const int64_t numbers = std::ranges::count_if(cells, isNumber);
  return numbers > 1 && numbers + 1 >= std::ssize(cells) && std::ranges::none_of(cells, isProse);
}

}  // namespace

void forEachRecord(const std::filesystem::path& path, const DatasetOptions& options,
                   RecordVisitor visit) {
  const Bytes file = unpacked(path);
  MappedFiles(file.span).guard([&] {
    concerning("cannot read ", path, [&] {
      require(!isBinaryFormat(file.span), "text is read from JSON Lines, CSV, TSV and Parquet");
      const Bytes bytes = asUtf8(file, options.table.encoding);
      const std::string_view text = asText(bytes.span);
      isJson(path, text) ? forEachJsonRecord(text, visit)
                         : forEachTableRecord(text, options, visit);
    });
  });
}

void forEachRecord(const DataFrame& frame, RecordVisitor visit) {
  int64_t number = 0;
  const auto visitRows = [&](const DataFrame& part) {
    checkFrame(part);
    for (int64_t row = 0; row < part.columns[0].values.size(); ++row) {
      const std::string place = fmt::format("row {}", number++);
      visitAt(place, [&] {
        Record record = Record::object();
        for (const DataFrame::Column& column : part.columns)
          record[column.name] = cellOf(column, row);
        visit(record, place);
      });
    }
  };
  if (!frame.read) return visitRows(frame);
  DataFrame part;
  for (int64_t index = 0; !(part = frame.read(index)).columns.empty(); ++index) visitRows(part);
}

bool holdsText(std::span<const DataFile> files, const DatasetOptions& options) {
  if (!options.text_model || files.empty() || !files[0].name.empty()) return false;
  const bool hasTokenizer = options.text_model->folder.has_value();
  std::error_code ignored;
  if (!is_regular_file(files[0].path, ignored))
    return hasTokenizer && is_other(files[0].path, ignored);
  const Bytes file = unpacked(files[0].path);
  return MappedFiles(file.span).guard([&] {
    if (options.table.encoding.empty() ? !isTable(file.span) : isBinaryFormat(file.span))
      return false;
    return concerning("cannot read ", files[0].path, [&] {
      const Bytes bytes = asUtf8(file, options.table.encoding);
      const std::string_view text = asText(bytes.span);
      if (isJson(files[0].path, text)) return true;
      const std::optional<Records> header = findHeader(text, {.table = {options.table.separator}});
      if (header || !hasTokenizer) return header.has_value();
      Records records(text, options.table.separator);
      if (records.next()) records.next();
      return !isRowOfNumbers({records.cells().begin(), records.cells().end()});
    });
  });
}

bool holdsText(const DataFrame& frame, const DatasetOptions& options) {
  if (!options.text_model) return false;
  const DataFrame first = frame.read ? frame.read(0) : frame;
  Names cells;
  for (const DataFrame::Column& column : first.columns) {
    if (column.values.dtype() == DType::string && namesText(column.name)) return true;
    if (column.values.size() > 0) cells.push_back(cellOf(column, 0));
  }
  return options.text_model->folder && !isRowOfNumbers(cells);
}

const Record* findField(const Record& record, const std::string& name) {
  auto found = record.find(name);
  if (found == record.end()) {
    const std::string wanted = folded(name);
    for (found = record.begin(); found != record.end() && folded(found.key()) != wanted;) ++found;
  }
  return found == record.end() || found->is_null() ? nullptr : &*found;
}

const Record& fieldOf(const Record& record, const std::string& name) {
  const Record* field = findField(record, name);
  if (field != nullptr) return *field;
  require(!record.contains(name), "its '{}' is null", name);
  fail("it has no '{}'; its fields are {}", name, quotedList(fieldNames(record)));
}

std::string spelledValue(const Record& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string textIn(const Record& record, const std::string& name) {
  const Record& value = fieldOf(record, name);
  require(value.is_primitive(), "its '{}' is an {}, where one text or label is expected", name,
          value.type_name());
  return spelledValue(value);
}

std::optional<Record> listIn(const Record& value) {
  if (value.is_array()) return value;
  if (!value.is_string() || !value.get_ref<const std::string&>().starts_with('[')) return {};
  try {
    return parsedJson(value.get_ref<const std::string&>());
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> fieldNames(const Record& record) {
  Names names;
  for (const auto& field : record.items()) names.push_back(field.key());
  return names;
}

}  // namespace regrad::data
