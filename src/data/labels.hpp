#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/elements.hpp"
#include "regrad/dataset.hpp"

namespace regrad::data {

/// Turns words into class indices.
class Labels {
 public:
  /// What words mean that differ only by letter case and stray spaces.
  enum class Spellings {
    alike,  ///< one class, as where each row was typed; unless `classes` has both
    apart,  ///< two, as for the names of folders
  };

  /// With no `classes`, they are the words that turn up, sorted.
  explicit Labels(const std::vector<std::string>& classes, Spellings spellings = Spellings::alike);

  /// Adds a row. Throws on a word that is none of the given classes.
  void add(std::string_view given);
  /// The int64 index of each row. Call it once, last. It fills in `info`.
  Tensor finish(DatasetInfo& info);

 private:
  int64_t indexOfNew(const std::string& word);

  bool is_closed_;
  Spellings spellings_;
  std::vector<std::string> classes_;
  std::unordered_map<std::string, int64_t> indices_;      ///< by each spelling that is known
  std::unordered_multimap<std::string, int64_t> alike_;   ///< by folded word
  std::unordered_map<int64_t, std::string> first_words_;  ///< that rows gave for each class
  std::vector<int64_t> rows_;
  std::string respelled_;
};

/// The whole number that each class is written as, if all are.
std::optional<Ints> classNumbers(const std::vector<std::string>& classes);

/// The class index of each label of an array, where those are words, or are all among classes that
/// are numbers. Other numbers are indices already. It fills in `info`.
std::optional<Tensor> indicesOfLabels(const ArrayInFile& labels, const DatasetOptions& options,
                                      const TensorInfo& prediction, DatasetInfo& info);
Tensor indicesOfWords(const TensorView& words, const std::vector<std::string>& classes,
                      const TensorInfo& prediction, DatasetInfo& info);

/// How many classes a tensor of a model tells apart, if it is a row of fixed length. One logit
/// serves for two.
std::optional<int64_t> classCount(const TensorInfo& prediction);

/// Throws if `prediction` has too few classes for the words of `info`, and notes if it has more.
void checkClassCount(const TensorInfo& prediction, DatasetInfo& info);

}  // namespace regrad::data
