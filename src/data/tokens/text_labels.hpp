#pragma once

#include <unordered_map>

#include "data/tokens/text_model.hpp"

namespace regrad::data {

/// Collects the labels of texts. What they are is decided from all of them: indices of the model's
/// classes, names of classes, or values.
class TextLabels {
 public:
  void add(std::string_view label, const std::string& place);
  /// For each row an int64 index, or a float32 value. Call it once, last. It settles the task,
  /// and fills in `info`.
  Tensor finish(const DatasetOptions& options, Preprocessing::Text& text, DatasetInfo& info) const;

 private:
  std::optional<std::vector<double>> numbers() const;
  /// The index of each of `words_`, among the known classes or else among their own.
  Tensor indicesAmong(const std::vector<std::string>& known, DatasetInfo& info) const;

  std::vector<std::string> words_, places_;  ///< each once, and where it first is
  std::unordered_map<std::string, int64_t> indices_;
  std::vector<int64_t> rows_;
};

}  // namespace regrad::data
