#include "data/column_groups.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "data/conform.hpp"
#include "data/known_columns.hpp"
#include "data/sources.hpp"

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

Columns namedAsTarget(const Columns& columns) {
  return columnsWhere(columns, [](const Column& column) {
    return std::ranges::any_of(kTargetNames, [&](auto name) { return column.isCalled(name); });
  });
}

Columns likelyTarget(const ColumnChooser& chooser, const TensorInfo& target,
                     const DatasetOptions& options) {
  require(options.targets.size() == 1, "it has no column for the target '{}'", target.name);
  const Columns left = chooser.left();
  require(!left.empty(), "no column is left for the target");
  Columns found = namedAsTarget(left);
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

class ColumnGrouper {
 public:
  ColumnGrouper(const Layout& layout, const DatasetOptions& options, DatasetInfo& info)
      : layout_(layout), options_(options), info_(info), chooser_(layout) {}

  // The surer a match, the earlier it takes its columns.
  std::vector<ColumnGroup> groups() {
    chooser_.take(options_.table.ignore);
    known_ = findKnownColumns(layout_, chooser_, options_);
    const Columns weights = takeWeights();
    for (const TensorInfo& target : options_.targets)
      targets_.push_back({target, chooser_.take(options_.target), ColumnGroup::Role::target});
    takeListedInputs();
    // pandas and R write their row numbers in a first column that has no name.
    const auto isIndex = [](const Column& c) {
      return c.position == 0 && (c.name.empty() || c.name == "Unnamed: 0");
    };
    if (layout_.has_header && !chooser_.takeIf(isIndex).empty() && !options_.known.table)
      info_.notes.emplace_back("not using column 1, which has no name");
    for (ColumnGroup& target : targets_) takeNamedTarget(target);
    if (inputs_.size() > 1) {
      for (ColumnGroup& input : inputs_) takeFamily(input);
      std::ranges::for_each(inputs_, checkWidth);
    }
    for (ColumnGroup& target : targets_) guessTarget(target);
    if (inputs_.size() == 1) {
      if (inputs_[0].columns.empty()) inputs_[0].columns = chooser_.claim(likelyFeatures());
      checkWidth(inputs_[0]);
    }
    record();

    std::vector<ColumnGroup> all = std::move(targets_);
    all.insert(all.end(), inputs_.begin(), inputs_.end());
    if (!weights.empty()) all.push_back({rowWeightsInfo(), weights, ColumnGroup::Role::weights});
    return all;
  }

 private:
  Columns takeWeights() {
    const std::string& name = options_.sample_weight;
    if (name.empty() || (options_.may_lack_weights && !chooser_.has(name))) return {};
    return chooser_.take({name});
  }

  bool areLeft(const Columns& columns) const {
    return std::ranges::all_of(columns, [&](const Column& c) { return chooser_.isLeft(c); });
  }

  void takeListedInputs() {
    const Columns listed = chooser_.take(options_.table.columns);
    if (options_.inputs.size() > 1) {
      require(listed.empty(), "columns= and --columns need a model of one input");
      for (const TensorInfo& input : options_.inputs)
        inputs_.push_back({input, chooser_.claim(ownColumn(chooser_, input))});
      return;
    }
    const TensorInfo any{.name = "x", .has_rank = false};
    inputs_.push_back({options_.inputs.empty() ? any : options_.inputs[0], listed});
    if (!listed.empty()) return;
    require(known_.missing_features.empty(),
            "it has no column {}, which the model was trained on; its columns are {}. Rename them, "
            "or list the features with columns= or --columns",
            quotedList(known_.missing_features), quotedList(namesOf(layout_.columns)));
    // An option that has given one of them another use overrules the rest too.
    if (areLeft(known_.features)) inputs_[0].columns = chooser_.claim(known_.features);
  }

  void takeFamily(ColumnGroup& group) {
    if (group.columns.empty()) group.columns = chooser_.claim(chooser_.family(group.info.name));
  }

  void takeNamedTarget(ColumnGroup& target) {
    if (target.columns.empty() && targets_.size() == 1 && areLeft(known_.target))
      target.columns = chooser_.claim(known_.target);
    takeFamily(target);
  }

  void guessTarget(ColumnGroup& target) {
    if (!target.columns.empty()) return;
    require(known_.missing_target.empty() || !namedAsTarget(chooser_.left()).empty(),
            "it has no column {}, which the model was trained to predict; {}",
            quotedList(known_.missing_target), kNameTheTarget);
    target.columns = chooser_.claim(likelyTarget(chooser_, target.info, options_));
    info_.notes.push_back("the target is " + describeRun(target.columns));
  }

  bool isKept(const Column& column) const {
    return std::ranges::any_of(options_.keep, [&](const std::string& name) {
      return chooser_.find(name).position == column.position;
    });
  }

  /// The rest, for a model of one input. To predict, it needs no label, and no column to be kept
  /// unless it has too few without them.
  Columns likelyFeatures() const {
    Columns left = chooser_.left();
    const TensorInfo& input = inputs_[0].info;
    if (!targets_.empty()) {
      for (const std::string& output : options_.outputs) {
        for (const Column& column : options_.target.empty() ? chooser_.called(output) : Columns())
          info_.notes.push_back(column.describe() +
                                " is a feature, though it has an output's name");
      }
      return left;
    }
    const auto isUnkept = [&](const Column& column) { return !isKept(column); };
    const Columns unlabelled = columnsWhere(left, [&](const Column& column) {
      const auto isOwn = [&](const std::string& output) { return column.isCalled(output); };
      return namedAsTarget({column}).empty() && std::ranges::none_of(options_.outputs, isOwn);
    });
    for (const Columns& likely :
         {columnsWhere(unlabelled, isUnkept), unlabelled, columnsWhere(left, isUnkept), left}) {
      if (rowSize(input) == std::ssize(likely)) return likely;
    }
    return columnsWhere(left, isUnkept);
  }

  void record() {
    Preprocessing::Table& table = info_.preprocessing.table.emplace(
        Preprocessing::Table{namesOf(layout_.columns), layout_.has_header});
    for (const Column& column : inputs_.size() == 1 ? inputs_[0].columns : Columns())
      table.features.push_back(chooser_.indexOf(column));
    for (const Column& column : targets_.size() == 1 ? targets_[0].columns : Columns())
      table.target.push_back(chooser_.indexOf(column));
    if (layout_.has_header && inputs_.size() == 1) info_.columns = namesOf(inputs_[0].columns);

    // What training did not use either is no news.
    const Columns unused = columnsWhere(chooser_.left(), [&](const Column& column) {
      const std::optional<Preprocessing::Table>& known = options_.known.table;
      const bool wasThere = known && std::ranges::count(known->names, namesOf({column})[0]) > 0;
      return !isKept(column) && !wasThere;
    });
    if (!unused.empty()) info_.notes.push_back("not using " + quotedList(namesOf(unused)));
  }

  const Layout& layout_;
  const DatasetOptions& options_;
  DatasetInfo& info_;
  ColumnChooser chooser_;
  KnownColumns known_;
  std::vector<ColumnGroup> targets_, inputs_;
};

}  // namespace

std::vector<ColumnGroup> groupColumns(const Layout& layout, const DatasetOptions& options,
                                      DatasetInfo& info) {
  return ColumnGrouper(layout, options, info).groups();
}

}  // namespace regrad::data
