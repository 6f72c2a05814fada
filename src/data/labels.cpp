#include "data/labels.hpp"

#include <algorithm>
#include <charconv>

#include "base/element.hpp"
#include "data/conform.hpp"
#include "data/csv.hpp"
#include "data/text.hpp"

namespace regrad::data {

Labels::Labels(const std::vector<std::string>& classes, Spellings spellings)
    : is_closed_(!classes.empty()), spellings_(spellings), classes_(classes) {
  for (const std::string& name : classes) {
    require(indices_.emplace(trimmed(name), alike_.size()).second, "the class '{}' is given twice",
            name);
    alike_.emplace(folded(name), alike_.size());
  }
}

int64_t Labels::indexOfNew(const std::string& word) {
  const std::string key = folded(word);
  const size_t matches = alike_.count(key);
  if (matches == 1 && (is_closed_ || spellings_ == Spellings::alike))
    return alike_.find(key)->second;
  if (const std::optional<double> number = is_closed_ ? parseNumber(word, '.') : std::nullopt) {
    const auto valueOf = [](const std::string& name) { return parseNumber(name, '.'); };
    if (std::ranges::count(classes_, number, valueOf) == 1)
      return std::ranges::find(classes_, number, valueOf) - classes_.begin();
  }
  if (is_closed_) fail("'{}' is none of the classes {}", word, quotedList(classes_));
  classes_.push_back(word);
  return alike_.emplace(key, alike_.size())->second;
}

void Labels::add(std::string_view given) {
  const std::string word(trimmed(given));
  require(!word.empty(), "the label is empty");
  auto entry = indices_.find(word);
  if (entry == indices_.end()) entry = indices_.emplace(word, indexOfNew(word)).first;
  const int64_t index = entry->second;
  const std::string& first = first_words_.try_emplace(index, word).first->second;
  if (spellings_ == Spellings::apart && first != word) {
    fail("'{}' and '{}' are two classes, but the classes {} have one for both", first, word,
         quotedList(classes_));
  }
  if (respelled_.empty() && classes_[index] != word && !isNumber(word)) {
    respelled_ = fmt::format("'{}' and '{}' are one class", classes_[index], word);
  }
  rows_.push_back(index);
}

Tensor Labels::finish(DatasetInfo& info) {
  Ints order = sequence(0, std::ssize(classes_));
  const auto key = [&](int64_t i) { return std::pair(folded(classes_[i]), classes_[i]); };
  if (!is_closed_) std::ranges::sort(order, {}, key);
  const Ints place = inverse(order);
  for (int64_t& row : rows_) row = place[row];
  info.classes = permuted(classes_, order);
  if (!is_closed_) info.notes.push_back("the classes, from 0, are " + quotedList(info.classes));
  if (!respelled_.empty()) info.notes.push_back(respelled_);
  return Tensor::copy_of({rows_.data(), {std::ssize(rows_)}});
}

std::optional<Ints> classNumbers(const std::vector<std::string>& classes) {
  Ints numbers(classes.size());
  for (size_t i = 0; i < classes.size(); ++i) {
    std::from_chars(classes[i].data(), classes[i].data() + classes[i].size(), numbers[i]);
    if (std::to_string(numbers[i]) != classes[i]) return std::nullopt;
  }
  return classes.empty() ? std::nullopt : std::optional(numbers);
}

std::optional<Tensor> indicesOfLabels(const ArrayInFile& labels, const DatasetOptions& options,
                                      const TensorInfo& prediction, DatasetInfo& info) {
  const StoredArray& stored = labels.stored;
  if (stored.dtype == DType::string) {
    const Tensor words = readElements(stored, labels.elements.span);
    return indicesOfWords(words, options.classes, prediction, info);
  }
  const std::optional<Ints> numbers = classNumbers(options.classes);
  const bool is_dense = isFloat(wantedTarget(DType::int64, stored.shape, prediction).dtype);
  if (!numbers || *numbers == sequence(0, std::ssize(*numbers)) || !isComputable(stored.dtype) ||
      (is_dense && rowSize(prediction) != 1)) {
    return std::nullopt;
  }
  const int64_t ignored = options.ignore_index.value_or(-100);
  std::map<double, int64_t> places = {{ignored, ignored}};
  for (size_t i = 0; i < numbers->size(); ++i) places.emplace((*numbers)[i], i);
  const Tensor given = readElements(stored, labels.elements.span);
  Tensor indices(DType::int64, stored.shape);
  for (int64_t i = 0; i < given.size(); ++i) {
    const auto label = elementOf<double>(given, i);
    if (std::isnan(label) || !places.contains(label)) return std::nullopt;
    indices.mutable_values<int64_t>()[i] = places.at(label);
  }
  info.classes = options.classes;
  return indices;
}

Tensor indicesOfWords(const TensorView& words, const std::vector<std::string>& classes,
                      const TensorInfo& prediction, DatasetInfo& info) {
  Labels labels(classes);
  for (const std::string_view word : words.values<std::string_view>()) labels.add(word);
  const Tensor indices = labels.finish(info);
  checkClassCount(prediction, info);
  return indices.reshaped(words.shape());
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
