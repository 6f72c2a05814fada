#include "data/column_groups.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "data/conform.hpp"

namespace regrad::data {
namespace {

constexpr std::string_view kNameTheTarget = "choose the target with target= or --target";

std::string describeRun(const Columns& columns) {
  return columns[0].describe() + (columns.size() > 1 ? " to " + columns.back().describe() : "");
}

template <class Wanted>
Columns columnsWhere(Columns columns, Wanted wanted) {
  std::erase_if(columns, [&](const Column& column) { return !wanted(column); });
  return columns;
}

/// The one column of a tensor's name, where its rows have one value: x1 takes no x10.
Columns ownColumn(const ColumnChooser& chooser, const TensorInfo& tensor) {
  const bool is_single = tensor.shape.size() <= 1 || rowSize(tensor) == 1;
  return is_single && tensor.has_rank ? chooser.called(tensor.name) : Columns();
}

/// Those that are named after an output of the model, and could be the values or the classes of
/// `target`. So `y` is no target where it holds a coordinate, and the model tells classes apart.
Columns namedAsOutput(const ColumnChooser& chooser, const TensorInfo& target,
                      const DatasetOptions& options) {
  const std::optional<int64_t> width = rowSize(target);
  for (const std::string& output : options.outputs) {
    if (isNumber(output)) continue;  // an exporter's counter
    for (const Columns& columns : {chooser.family(output), chooser.called(output)}) {
      const bool are_classes = columns.size() == 1 && !columns[0].holds_fractions;
      if (are_classes || std::ssize(columns) == width.value_or(1)) return columns;
    }
  }
  return {};
}

/// The last columns, where nothing else tells which are the target.
Columns lastColumns(const Columns& left, const TensorInfo& target, const DatasetOptions& options) {
  const int64_t all = std::ssize(left), width = rowSize(target).value_or(1);
  if (options.inputs.size() > 1) {
    require(all == 1, "no input takes {}; {}", quotedList(namesOf(left)), kNameTheTarget);
    return {left.back()};
  }
  // All that the model's input leaves over, if those are as many as it predicts; or else one.
  const bool is_dense = !options.inputs.empty() && rowSize(options.inputs[0]) == all - width;
  Columns last(left.end() - (is_dense && width > 0 ? width : 1), left.end());
  if (options.inputs.empty() || !last.back().isCalled(options.inputs[0].name)) return last;
  require(all == 2, "{} has the name of the model's input; {}", last.back().describe(),
          kNameTheTarget);
  return {left[0]};
}

Columns likelyTarget(const ColumnChooser& chooser, const TensorInfo& target,
                     const DatasetOptions& options) {
  require(options.targets.size() == 1, "it has no column for the target '{}'", target.name);
  const Columns left = chooser.left();
  require(!left.empty(), "no column is left for the target");
  Columns found = columnsWhere(left, [](const Column& column) {
    return std::ranges::any_of(kTargetNames, [&](auto name) { return column.isCalled(name); });
  });
  const Columns output = namedAsOutput(chooser, target, options);
  const bool takes_words =
      std::ranges::count(options.inputs, DType::string, &TensorInfo::dtype) > 0;
  if (found.empty() && !takes_words &&
      std::ranges::count(left, false, &Column::holds_numbers) == 1) {
    found = columnsWhere(left, [](const Column& column) { return !column.holds_numbers; });
  }
  if (found.empty()) return output.empty() ? lastColumns(left, target, options) : output;
  if (output.empty() || output[0].position == found[0].position) return found;
  fail("the target may be {}, or {}, which has the name of the model's output; {}",
       describeRun(found), describeRun(output), kNameTheTarget);
}

void checkWidth(const ColumnGroup& input) {
  const int64_t width = std::ssize(input.columns);
  require(width > 0,
          "it has no column for the input '{0}'; name one {0}, or several {0}1, {0}2 and so on",
          input.info.name);
  if (suitedShape({1, width}, input.info)) return;
  fail(
      "the input '{}' has the shape {}, but {} columns would feed it: {}; leave some out with "
      "ignore= or --ignore, or {}",
      input.info.name, detail::shape_text(input.info), width, quotedList(namesOf(input.columns)),
      kNameTheTarget);
}

/// The rest, for a model of one input.
Columns takeFeatures(ColumnChooser& chooser, const DatasetOptions& options, DatasetInfo& info) {
  for (const std::string& output : options.outputs) {
    if (!options.target.empty() || options.targets.empty()) break;
    for (const Column& column : chooser.called(output)) {
      info.notes.push_back(column.describe() + " is a feature, though it has an output's name");
    }
  }
  return chooser.claim(chooser.left());
}

}  // namespace

std::vector<ColumnGroup> groupColumns(const Layout& layout, const DatasetOptions& options,
                                      DatasetInfo& info) {
  ColumnChooser chooser(layout);
  chooser.take(options.table.ignore);
  const Columns listed = chooser.take(options.table.columns);
  // pandas and R write their row numbers in a first column that has no name.
  const auto isIndex = [](const Column& c) {
    return c.position == 0 && (c.name.empty() || c.name == "Unnamed: 0");
  };
  if (layout.has_header && !chooser.takeIf(isIndex).empty()) {
    info.notes.emplace_back("not using column 1, which has no name");
  }

  // The surer a match, the earlier it takes its columns.
  const bool has_several = options.inputs.size() > 1;
  require(!has_several || listed.empty(), "columns= and --columns need a model of one input");
  std::vector<ColumnGroup> groups, inputs;
  groups.reserve(options.targets.size() + options.inputs.size() + 1);
  inputs.reserve(options.inputs.size() + 1);
  for (const TensorInfo& target : options.targets) {
    groups.push_back({target, chooser.take(options.target), true});
  }
  for (const TensorInfo& input : options.inputs) {
    inputs.push_back({input, has_several ? chooser.claim(ownColumn(chooser, input)) : listed});
  }
  const auto takeFamily = [&](ColumnGroup& group) {
    if (group.columns.empty()) group.columns = chooser.claim(chooser.family(group.info.name));
  };
  std::ranges::for_each(groups, takeFamily);
  if (has_several) {
    std::ranges::for_each(inputs, takeFamily);
    std::ranges::for_each(inputs, checkWidth);
  }
  for (ColumnGroup& target : groups) {
    if (!target.columns.empty()) continue;
    target.columns = chooser.claim(likelyTarget(chooser, target.info, options));
    info.notes.push_back("the target is " + describeRun(target.columns));
  }
  if (!has_several) {
    if (inputs.empty()) inputs.push_back({{.name = "x", .has_rank = false}, listed});
    if (listed.empty()) inputs[0].columns = takeFeatures(chooser, options, info);
    checkWidth(inputs[0]);
    if (layout.has_header) info.columns = namesOf(inputs[0].columns);
  }
  if (const Columns left = chooser.left(); !left.empty()) {
    info.notes.push_back("not using " + quotedList(namesOf(left)));
  }
  groups.insert(groups.end(), inputs.begin(), inputs.end());
  return groups;
}

}  // namespace regrad::data
