// A table is parsed and checked once, as it is opened, into arrays in a Spool.

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <unordered_map>

#include "base/element.hpp"
#include "data/cells.hpp"
#include "data/column_groups.hpp"
#include "data/conform.hpp"
#include "data/frame.hpp"
#include "data/kept_columns.hpp"
#include "data/labels.hpp"
#include "data/sources.hpp"
#include "data/spool.hpp"
#include "data/text.hpp"

namespace regrad::data {
namespace {

using Role = ColumnGroup::Role;

/// One for each column of a group.
std::vector<FeatureInfo> featuresOf(const ColumnGroup& group, const DatasetOptions& options) {
  const auto found = options.features.find(group.info.name);
  const size_t width = group.columns.size();
  if (group.role != Role::input || found == options.features.end())
    return std::vector<FeatureInfo>(width);
  if (found->second.size() == width) return found->second;
  require(found->second.size() == 1, "the input '{}' has {} features, but {} columns",
          group.info.name, found->second.size(), width);
  std::vector<FeatureInfo> alike(width, found->second[0]);
  return alike;
}

/// Collects the cells of one group.
class ArrayBuilder {
 public:
  ArrayBuilder(ColumnGroup group, const DatasetOptions& options)
      : group_(std::move(group)),
        features_(featuresOf(group_, options)),
        wanted_(group_.info),
        ignored_(static_cast<double>(options.ignore_index.value_or(-100))) {
    if (isTarget()) {
      const bool names_numbers = std::ranges::any_of(options.classes, isNumber);
      if (isLabel() && (!group_.columns[0].holds_numbers || names_numbers))
        labels_.emplace(options.classes);
      wanted_ = wantedTarget(labels_ ? DType::string : DType::float64, shapeOf(1), group_.info);
    } else if (wanted_.dtype == DType::string) {
      for (const FeatureInfo& feature : features_) categories_.emplace_back(feature);
    }
    // With no model to ask, whole numbers in one column are class indices.
    are_whole_ = !isFloat(wanted_.dtype) || (isLabel() && !group_.info.has_rank);
  }
  ArrayBuilder(const ArrayBuilder&) = delete;
  ArrayBuilder& operator=(const ArrayBuilder&) = delete;

  bool isInput() const { return group_.role == Role::input; }
  bool takesEmptyRows() const {
    return std::ranges::all_of(features_, [](const auto& f) { return f.missing.has_value(); });
  }

  /// Throws with the column, to which the caller adds the line.
  void add(const Records& record, NumberReader& numbers) {
    for (size_t i = 0; i < group_.columns.size(); ++i) {
      const Column& column = group_.columns[i];
      try {
        addCell(record.cell(column.position), i, numbers);
      } catch (const Error& error) {
        const bool is_misplaced = isInput() && categories_.empty() && !column.holds_numbers;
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
    } else if (!categories_.empty()) {
      field.array = {{DType::int64, shapeOf(rows)}, integers_.finish()};
      field.words.resize(words_.size());
      for (const auto& [word, index] : words_) field.words[index] = word;
      noteUnknownWords(info);
    } else {
      if (are_whole_) field.wanted.dtype = wholeType();
      // Checkpoints hold the digest of the reals, so integers replace them only where they differ.
      const DType wide = isSigned(wholeType()) ? DType::int64 : DType::uint64;
      field.array = are_whole_ && is_rounded_
                        ? ArrayInFile{{wide, shapeOf(rows)}, integers_.finish()}
                        : ArrayInFile{{realType(), shapeOf(rows)}, reals_.finish()};
    }
    return field;
  }

 private:
  bool isTarget() const { return group_.role == Role::target; }
  bool isLabel() const { return isTarget() && group_.columns.size() == 1; }
  Ints shapeOf(int64_t rows) const {
    return isLabel() ? Ints{rows} : Ints{rows, std::ssize(group_.columns)};
  }
  DType realType() const {
    return wanted_.dtype == DType::float32 && !isLabel() ? DType::float32 : DType::float64;
  }
  DType wholeType() const { return isFloat(wanted_.dtype) ? DType::int64 : wanted_.dtype; }

  void addCell(std::string_view cell, size_t column, NumberReader& numbers) {
    const std::optional<std::string>& missing = features_[column].missing;
    require(!cell.empty() || missing.has_value(), "the cell is empty{}",
            isInput() ? ", and the model has no imputer for it" : "");
    if (labels_) return labels_->add(cell);
    if (!categories_.empty()) {
      const std::string word(categories_[column].word(cell));
      return addInteger(words_.try_emplace(word, words_.size()).first->second);
    }
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const bool is_gap = missing && isMissing(cell);
    if (is_gap) cell = *missing;
    const double value = is_gap ? parseNumber(cell, '.').value_or(kNan) : numbers.real(cell);
    require(group_.role != Role::weights || value >= 0, "the weight {} is below 0", cell);
    if (are_whole_) addWhole(cell, value, numbers);
    double stored = 0;
    if (isFloat(wanted_.dtype)) {
      storeElement(wanted_.dtype, &stored, 0, value);
      require(!std::isinf(loadElement<double>(wanted_.dtype, &stored, 0)),
              "'{}' is too large for {}", cell, dtype_name(wanted_.dtype));
    } else if (isLabel()) {
      checkIndex(value);
    }
    storeElement(realType(), &stored, 0, value);
    reals_.append(std::as_bytes(std::span(&stored, 1)).first(bytesOf(realType())));
  }

  void addWhole(std::string_view cell, double value, const NumberReader& numbers) {
    const bool is_whole = value == std::trunc(value);
    const std::optional<uint64_t> exact = numbers.whole(cell, is_whole ? value : 0, wholeType());
    const uint64_t bits = exact.value_or(0);
    are_whole_ = is_whole && exact.has_value();
    if (!are_whole_ && isFloat(wanted_.dtype)) return;
    require(is_whole, "'{}' is not a whole number, as {} must be", cell,
            isTarget() ? "a class index" : "this input");
    require(are_whole_, "'{}' does not fit {}, or is not written with all its digits", cell,
            dtype_name(wanted_.dtype));
    const uint64_t rounded = isSigned(wholeType())
                                 ? static_cast<uint64_t>(convertNumber<int64_t>(value))
                                 : convertNumber<uint64_t>(value);
    // The greatest integers round to a double that is out of their range.
    is_rounded_ |= bits != rounded || value == (isSigned(wholeType()) ? 0x1p63 : 0x1p64);
    addInteger(bits);
  }

  void addInteger(uint64_t bits) { integers_.append(std::as_bytes(std::span(&bits, 1))); }

  void checkIndex(double index) const {
    const std::optional<int64_t> count = classCount(group_.info);
    require(
        !count || index == ignored_ || (index >= 0 && index < static_cast<double>(*count)),
        "the label is {}, but the model's classes are 0 to {}; list the labels with classes= or "
        "--labels, or give it a new head with with_head or --classes",
        index, count.value_or(0) - 1);
  }

  void noteUnknownWords(DatasetInfo& info) const {
    for (size_t i = 0; i < categories_.size(); ++i) {
      if (categories_[i].unknown().empty()) continue;
      info.notes.push_back(fmt::format("{} has words that the model does not know, such as '{}'",
                                       group_.columns[i].describe(), categories_[i].unknown()));
    }
  }

  ColumnGroup group_;
  std::vector<FeatureInfo> features_;
  TensorInfo wanted_;
  double ignored_;
  std::optional<Labels> labels_;
  std::vector<CategoryReader> categories_;           ///< for an input of strings
  std::unordered_map<std::string, uint64_t> words_;  ///< which `integers_` then indexes
  Spool reals_;
  Spool integers_;
  bool are_whole_ = false;
  bool is_rounded_ = false;  ///< whether `reals_` differs from `integers_`
};

/// A cell outside the columns means that those before it may have shifted. So does a missing one,
/// where runs of spaces separate them.
void checkNoShift(const Records& record, const Columns& columns) {
  auto next = columns.begin();
  for (size_t i = 0; i < record.cells().size(); ++i) {
    if (next != columns.end() && next->position == i) {
      ++next;
    } else if (!record.cell(i).empty()) {
      fail("column {}: '{}' is outside the table's {} columns{}", i + 1, record.cell(i),
           columns.size(), record.separator() == ',' ? "; a decimal comma needs quotes" : "");
    }
  }
  if (next != columns.end() && record.separator() == ' ') {
    fail("{}: the line ends before it, and spaces do not show which cell is empty",
         next->describe());
  }
}

std::shared_ptr<Dataset> readTable(const Layout& layout, const DatasetOptions& options,
                                   DatasetInfo info) {
  std::deque<ArrayBuilder> builders;
  for (ColumnGroup& group : groupColumns(layout, options, info)) {
    builders.emplace_back(std::move(group), options);
  }

  KeptColumns kept(layout, info.kept);
  NumberReader numbers(layout, options.table.decimal);
  Records records = layout.body;
  if (std::ranges::all_of(builders, &ArrayBuilder::takesEmptyRows)) records.keepEmptyRecords();
  int64_t rows = 0, asides = 0, first_aside = 0;
  while (records.next()) {
    if (layout.isAside(records)) {
      if (asides++ == 0) first_aside = records.line();
      continue;
    }
    try {
      checkNoShift(records, layout.columns);
      for (auto builder = builders.rbegin(); builder != builders.rend(); ++builder) {
        builder->add(records, numbers);
      }
    } catch (const Error& error) {
      if (layout.is_frame) fail("row {}, {}", rows, error.what());
      fail("line {}, {}", records.line(), error.what());
    }
    kept.add(records);
    ++rows;
  }
  require(rows > 0, "it has a header, but no rows");
  if (asides > 0) {
    info.notes.push_back(
        fmt::format("line {} is skipped as a comment or a repeated header{}", first_aside,
                    asides > 1 ? fmt::format(", and {} more after it", asides - 1) : ""));
  }

  std::vector<Field> fields;
  for (ArrayBuilder& builder : builders) {
    fields.push_back(builder.finish(rows, info));
    if (builder.isInput()) fields.back().scale = scaleOf(fields.back().array, options, info);
  }
  return datasetOf(std::move(fields), std::move(info), kept.finish());
}

}  // namespace

std::shared_ptr<Dataset> openTable(const Bytes& file, const DatasetOptions& options,
                                   DatasetInfo info) {
  const Bytes text = asUtf8(file, options.table.encoding);
  const Layout layout =
      findLayout(Records(asText(text.span), options.table.separator), options, info.notes);
  return readTable(layout, options, std::move(info));
}

std::shared_ptr<Dataset> openFrame(const DataFrame& frame, const DatasetOptions& options,
                                   DatasetInfo info) {
  const TableOptions& table = options.table;
  require(!table.separator && table.header.value_or(true) && table.encoding.empty(),
          "a separator, a header and an encoding apply only to a CSV or TSV file");
  const Bytes text =
      frameAsCsv(frame.read ? frame.read(std::nullopt) : frame, table.decimal.value_or('.'));
  return readTable(frameLayout(Records(asText(text.span), ',')), options, std::move(info));
}

}  // namespace regrad::data
