#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "regrad/dataset.hpp"

namespace regrad::data {

/// Turns words into class indices. Letter case and stray spaces make no difference.
class Labels {
 public:
  /// With no `classes`, they are the words that turn up, sorted.
  explicit Labels(const std::vector<std::string>& classes);

  /// Adds a row. Throws on a word that is none of the given classes.
  void add(std::string_view word);
  /// The int64 index of each row. Call it once, last. It fills in `info`.
  Tensor finish(DatasetInfo& info);

 private:
  bool is_closed_;
  std::vector<std::string> classes_;
  std::unordered_map<std::string, int64_t> indices_;  ///< by folded word
  std::vector<int64_t> rows_;
  std::string respelled_;
};

/// How many classes a tensor of a model tells apart, if it is a row of fixed length. One logit
/// serves for two.
std::optional<int64_t> classCount(const TensorInfo& prediction);

/// Throws if `prediction` has too few classes for the words of `info`, and notes if it has more.
void checkClassCount(const TensorInfo& prediction, DatasetInfo& info);

}  // namespace regrad::data
