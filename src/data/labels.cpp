#include "data/labels.hpp"

#include <algorithm>

#include "base/ints.hpp"
#include "data/text.hpp"

namespace regrad::data {

Labels::Labels(const std::vector<std::string>& classes)
    : is_closed_(!classes.empty()), classes_(classes) {
  for (const std::string& name : classes) {
    require(indices_.emplace(folded(name), indices_.size()).second, "the class '{}' is given twice",
            name);
  }
}

void Labels::add(std::string_view word) {
  word = trimmed(word);
  require(!word.empty(), "the label is empty");
  const auto [entry, is_new] = indices_.try_emplace(folded(word), indices_.size());
  if (is_new && is_closed_) fail("'{}' is none of the classes {}", word, quotedList(classes_));
  if (is_new) classes_.emplace_back(word);
  if (respelled_.empty() && classes_[entry->second] != word) {
    respelled_ = fmt::format("'{}' and '{}' are one class", classes_[entry->second], word);
  }
  rows_.push_back(entry->second);
}

Tensor Labels::finish(DatasetInfo& info) {
  Ints order = sequence(0, std::ssize(classes_));
  if (!is_closed_) std::ranges::sort(order, {}, [&](int64_t i) { return folded(classes_[i]); });
  const Ints place = inverse(order);
  for (int64_t& row : rows_) row = place[row];
  info.classes = permuted(classes_, order);
  if (!is_closed_) info.notes.push_back("the classes, from 0, are " + quotedList(info.classes));
  if (!respelled_.empty()) info.notes.push_back(respelled_);
  return Tensor::copy_of({rows_.data(), {std::ssize(rows_)}});
}

std::optional<int64_t> classCount(const TensorInfo& prediction) {
  if (prediction.shape.size() == 1) return 2;
  const auto* count =
      prediction.shape.size() == 2 ? std::get_if<int64_t>(&prediction.shape[1]) : nullptr;
  return count != nullptr ? std::optional(std::max<int64_t>(*count, 2)) : std::nullopt;
}

void checkClassCount(const TensorInfo& prediction, DatasetInfo& info) {
  const std::optional<int64_t> count = classCount(prediction);
  const int64_t words = std::ssize(info.classes);
  if (!count || words == 0 || words == *count) return;
  const std::string difference = fmt::format(
      "the data has {0} classes ({1}) and the model has {2}; with_head({0}) or --classes {0} gives "
      "it a new head",
      words, quotedList(info.classes), *count);
  require(words < *count, "{}", difference);
  info.notes.push_back(difference);
}

}  // namespace regrad::data
