// A table is parsed and checked once, as it is opened, into arrays in a Spool.

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "data/columns.hpp"
#include "data/conform.hpp"
#include "data/labels.hpp"
#include "data/layout.hpp"
#include "data/sources.hpp"
#include "data/spool.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

using Names = std::vector<std::string>;

/// Reads numbers with one decimal mark: the one that the first cell to tell them apart has.
class Numbers {
 public:
  Numbers(const Layout& layout, std::optional<char> decimal) : layout_(layout), decimal_(decimal) {
    require(decimal.value_or('.') == '.' || decimal == ',', "decimal must be '.' or ','");
  }

  double operator()(std::string_view cell) {
    if (!decimal_ && cell.find_first_of(".,") != std::string_view::npos && isNumber(cell)) {
      decimal_ = findMark(cell);
    }
    const std::optional<double> number = parseNumber(cell, decimal_.value_or('.'));
    if (number) return *number;
    require(!isNumber(cell), "'{}' does not have the table's decimal mark, '{}'", cell,
            decimal_.value_or('.'));
    fail("'{}' is not a number", cell);
  }

 private:
  char findMark(std::string_view first) const {
    for (Records records = layout_.body; records.next();) {
      for (const std::string_view cell : records.cells()) {
        const bool point = parseNumber(cell, '.').has_value();
        if (point != parseNumber(cell, ',').has_value()) return point ? '.' : ',';
      }
    }
    // Semicolons separate cells where commas are decimal marks, and points group thousands.
    require(first.find(',') == std::string_view::npos && layout_.body.separator() != ';',
            "'{}' may have a decimal mark or a mark of thousands, and no other cell says which; "
            "give the decimal mark with decimal= or --decimal",
            first);
    return '.';
  }

  const Layout& layout_;
  std::optional<char> decimal_;
};

/// The columns that make one array.
struct Group {
  TensorInfo info;
  Columns columns;
  bool is_target = false;
};

Columns targetColumns(ColumnChooser& chooser, const TensorInfo& target,
                      const DatasetOptions& options, Names& notes) {
  if (!options.target.empty()) return chooser.take(options.target);
  Columns found = chooser.takeFamily(target.name);
  if (!found.empty()) return found;
  require(options.targets.size() == 1, "it has no column for the target '{}'", target.name);
  found =
      chooser.takeIf([](const Column& c) { return c.isCalled("label") || c.isCalled("class"); });
  if (found.empty() && std::ranges::count(chooser.left(), false, &Column::holds_numbers) == 1) {
    found = chooser.takeIf([](const Column& column) { return !column.holds_numbers; });
  }
  if (const Columns left = chooser.left(); found.empty() && !left.empty()) {
    // All that the model's input leaves over, if those are as many as it predicts; or else one.
    const int64_t all = std::ssize(left), width = rowSize(target).value_or(1);
    const bool is_dense = options.inputs.size() == 1 && rowSize(options.inputs[0]) == all - width;
    const size_t first = left[is_dense && width > 0 ? all - width : all - 1].position;
    found = chooser.takeIf([&](const Column& column) { return column.position >= first; });
  }
  require(!found.empty(), "no column is left for the target");
  notes.push_back(fmt::format("the target is {}{}", found[0].describe(),
                              found.size() > 1 ? " to " + found.back().describe() : ""));
  return found;
}

std::vector<Group> chooseColumns(const Layout& layout, const DatasetOptions& options,
                                 DatasetInfo& info) {
  ColumnChooser chooser(layout);
  chooser.take(options.table.ignore);
  const Columns listed = chooser.take(options.table.columns);
  // pandas and R write their row numbers in a first column that has no name.
  if (layout.has_header && !chooser
                                .takeIf([](const Column& c) {
                                  return c.position == 0 &&
                                         (c.name.empty() || c.name == "Unnamed: 0");
                                })
                                .empty()) {
    info.notes.emplace_back("not using column 1, which has no name");
  }

  std::vector<Group> groups;
  groups.reserve(options.targets.size() + options.inputs.size() + 1);
  for (const TensorInfo& target : options.targets) {
    groups.push_back({target, targetColumns(chooser, target, options, info.notes), true});
  }
  if (options.inputs.size() > 1) {
    require(listed.empty(), "columns= and --columns need a model of one input");
    for (const TensorInfo& input : options.inputs) {
      groups.push_back({input, chooser.takeFamily(input.name)});
    }
  } else {
    groups.push_back(
        {options.inputs.empty() ? TensorInfo{.name = "x", .has_rank = false} : options.inputs[0],
         listed.empty() ? chooser.takeIf([](const Column&) { return true; }) : listed});
    if (layout.has_header) info.columns = namesOf(groups.back().columns);
  }
  if (!chooser.left().empty())
    info.notes.push_back("not using " + quotedList(namesOf(chooser.left())));
  return groups;
}

void checkWidth(const Group& input) {
  const int64_t width = std::ssize(input.columns);
  require(width > 0, "it has no column for the input '{0}'; name them {0}1, {0}2 and so on",
          input.info.name);
  if (suitedShape({1, width}, input.info)) return;
  fail(
      "the input '{}' has the shape {}, but {} columns would feed it: {}; leave some out with "
      "ignore= or --ignore, or choose the target with target= or --target",
      input.info.name, detail::shape_text(input.info), width, quotedList(namesOf(input.columns)));
}

/// Collects the cells of one group.
class ArrayBuilder {
 public:
  ArrayBuilder(Group group, const DatasetOptions& options) : group_(std::move(group)) {
    if (!group_.is_target) {
      checkWidth(group_);
      wanted_ = group_.info;
      return;
    }
    const bool is_single = group_.columns.size() == 1;
    const bool names_numbers = std::ranges::any_of(options.classes, isNumber);
    if (is_single && (!group_.columns[0].holds_numbers || names_numbers))
      labels_.emplace(options.classes);
    wanted_ = wantedTarget(labels_ ? DType::string : DType::float64, shapeOf(1), group_.info);
  }

  /// Throws with the column, to which the caller adds the line.
  void add(const Records& record, Numbers& numbers) {
    for (const Column& column : group_.columns) {
      try {
        addCell(record.cell(column.position), numbers);
      } catch (const Error& error) {
        const bool is_misplaced = !group_.is_target && !column.holds_numbers;
        fail("{}: {}{}", column.describe(), error.what(),
             is_misplaced ? "; leave a column of words out with ignore= or --ignore, or make it "
                            "the target with target= or --target"
                          : "");
      }
    }
  }

  Field finish(int64_t rows, DatasetInfo& info) {
    Field field{group_.columns[0].describe(), {}, wanted_};
    if (labels_) {
      field.array = inMemory(labels_->finish(info));
      checkClassCount(group_.info, info);
    } else {
      field.array = {{storedType(), shapeOf(rows)}, spool_.finish()};
      // With no model to ask, whole numbers in one column are class indices.
      if (isLabel() && !group_.info.has_rank && are_whole_) field.wanted.dtype = DType::int64;
    }
    return field;
  }

 private:
  bool isLabel() const { return group_.is_target && group_.columns.size() == 1; }
  Ints shapeOf(int64_t rows) const {
    return isLabel() ? Ints{rows} : Ints{rows, std::ssize(group_.columns)};
  }
  DType storedType() const {
    return wanted_.dtype == DType::float32 && !isLabel() ? DType::float32 : DType::float64;
  }

  void addCell(std::string_view cell, Numbers& numbers) {
    require(!cell.empty(), "the cell is empty");
    if (labels_) return labels_->add(cell);
    const double value = numbers(cell);
    are_whole_ = are_whole_ && value == std::trunc(value);
    require(are_whole_ || isFloat(wanted_.dtype), "'{}' is not a whole number, as {} must be", cell,
            group_.is_target ? "a class index" : "this input");
    require(wanted_.dtype == DType::float64 || std::isfinite(static_cast<float>(value)),
            "'{}' is too large for {}", cell, dtype_name(wanted_.dtype));
    if (isLabel() && !isFloat(wanted_.dtype)) checkIndex(value);
    double stored = 0;
    storeElement(storedType(), &stored, 0, value);
    spool_.append(std::as_bytes(std::span(&stored, 1)).first(bytesOf(storedType())));
  }

  void checkIndex(double index) const {
    constexpr double kIgnored = -100;
    const std::optional<int64_t> count = classCount(group_.info);
    require(
        !count || index == kIgnored || (index >= 0 && index < static_cast<double>(*count)),
        "the label is {}, but the model's classes are 0 to {}; list the labels with classes= or "
        "--labels, or give it a new head with with_head or --classes",
        index, count.value_or(0) - 1);
  }

  Group group_;
  TensorInfo wanted_;
  std::optional<Labels> labels_;
  Spool spool_;
  bool are_whole_ = true;
};

/// A comment, or the header again, as where files were joined.
bool isAside(const Records& record, const Layout& layout) {
  if (record.cell(0).starts_with('#') && record.filled() < layout.columns.size()) return true;
  return layout.has_header && std::ranges::all_of(layout.columns, [&](const Column& column) {
           return record.cell(column.position) == column.name;
         });
}

/// A cell outside the columns means that those before it may have shifted.
void checkNoStrayCell(const Records& record, const Columns& columns) {
  auto next = columns.begin();
  for (size_t i = 0; i < record.cells().size(); ++i) {
    if (next != columns.end() && next->position == i) {
      ++next;
    } else if (!record.cell(i).empty()) {
      fail("column {}: '{}' is outside the table's {} columns{}", i + 1, record.cell(i),
           columns.size(), record.separator() == ',' ? "; a decimal comma needs quotes" : "");
    }
  }
}

}  // namespace

std::shared_ptr<Dataset> openTable(const Bytes& file, const DatasetOptions& options,
                                   DatasetInfo info) {
  const Bytes text = asUtf8(file);
  const Layout layout =
      findLayout(Records(asText(text.span), options.table.separator), options, info.notes);
  std::vector<ArrayBuilder> builders;
  for (Group& group : chooseColumns(layout, options, info)) {
    builders.emplace_back(std::move(group), options);
  }

  Numbers numbers(layout, options.table.decimal);
  int64_t rows = 0;
  for (Records records = layout.body; records.next();) {
    if (isAside(records, layout)) continue;
    try {
      checkNoStrayCell(records, layout.columns);
      for (auto builder = builders.rbegin(); builder != builders.rend(); ++builder) {
        builder->add(records, numbers);
      }
    } catch (const Error& error) {
      fail("line {}, {}", records.line(), error.what());
    }
    ++rows;
  }
  require(rows > 0, "it has a header, but no rows");

  std::vector<Field> fields;
  for (ArrayBuilder& builder : builders) {
    fields.push_back(builder.finish(rows, info));
    if (fields.size() > options.targets.size()) fields.back().scale = options.scale.value_or(1);
  }
  return datasetOf(std::move(fields), std::move(info));
}

}  // namespace regrad::data
