#include "data/tokens/text_labels.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/first_line.hpp"
#include "data/labels.hpp"
#include "data/text.hpp"
#include "regrad/data.hpp"

namespace regrad::data {

void TextLabels::add(std::string_view label, const std::string& place) {
  require(!trimmed(label).empty(), "its label is empty");
  const auto [entry, isNew] = indices_.try_emplace(std::string(trimmed(label)), words_.size());
  if (isNew) {
    words_.push_back(entry->first);
    places_.push_back(place);
  }
  rows_.push_back(entry->second);
}

std::optional<std::vector<double>> TextLabels::numbers() const {
  std::vector<double> numbers;
  for (const std::string& word : words_) {
    // "true" reads as a number too, but is the name of a class.
    const bool hasDigit = word.find_first_of("0123456789") != std::string::npos;
    if (!hasDigit || std::isnan(numbers.emplace_back(roughNumber(word)))) return std::nullopt;
  }
  return numbers;
}

Tensor TextLabels::indicesAmong(const std::vector<std::string>& known, DatasetInfo& info) const {
  Labels labels(known);
  for (size_t i = 0; i < words_.size(); ++i) {
    try {
      labels.add(words_[i]);
    } catch (const Error& error) {
      fail("{}: {}; to train on other classes, list them all with classes= or --labels", places_[i],
           error.what());
    }
  }
  return labels.finish(info);
}

Tensor TextLabels::finish(const DatasetOptions& options, Preprocessing::Text& text,
                          DatasetInfo& info) const {
  const TextModel& model = *options.text_model;
  std::vector<std::string> known = options.classes.empty() ? model.classes : options.classes;
  const bool isScored =
      model.gives == TextModel::Gives::classScores || model.gives == TextModel::Gives::vector;
  const bool mayChange = model.takesNewClasses && known == model.classes;
  const std::optional<std::vector<double>> values = numbers();
  const auto each = [&](const auto& holds) {
    return values && std::ranges::all_of(*values, holds);
  };
  const auto areBelow = [&](int64_t count) {
    return each(
        [&](double x) { return x >= 0 && x < static_cast<double>(count) && x == std::trunc(x); });
  };
  const auto byRow = [&](DType dtype) {
    return takeRows(convert({values->data(), {std::ssize(*values)}}, dtype), rows_);
  };
  const bool areWhole = each([](double x) { return x == std::trunc(x) && std::abs(x) < 1e15; });
  const bool hasOneScore = isScored && model.width == 1 && known.empty();
  if (text.task == TextTask::regression ||
      (values && (!areWhole || (hasOneScore && !areBelow(2))) && (known.empty() || mayChange))) {
    require(values.has_value(), "the model predicts numbers, and not all labels are numbers");
    if (text.task != TextTask::regression)
      info.notes.emplace_back("the labels are values, not classes");
    text.task = TextTask::regression;
    return byRow(DType::float32).reshaped({std::ssize(rows_), 1});
  }
  const int64_t count = !known.empty() ? std::ssize(known)
                        : model.gives == TextModel::Gives::classScores
                            ? std::max<int64_t>(model.width, 2)
                            : 0;
  if (areBelow(count) && !classNumbers(known)) {
    info.classes = known;
    return byRow(DType::int64);
  }
  const auto isKnown = [&](const std::string& word) {
    return std::ranges::count(known, folded(word), folded) > 0;
  };
  if (mayChange && std::ranges::none_of(words_, isKnown)) known.clear();
  if (known.empty() && areWhole) {
    for (const int64_t number : std::set<int64_t>(values->begin(), values->end()))
      known.push_back(std::to_string(number));
    info.notes.push_back("the classes, from 0, are " + quotedList(known));
  }
  const Tensor indices = indicesAmong(known, info);
  require(info.classes.size() > 1, "all rows have the label '{}', and a classifier needs two",
          words_[0]);
  return takeRows(indices, rows_);
}

}  // namespace regrad::data
