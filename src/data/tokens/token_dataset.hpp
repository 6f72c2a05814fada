#pragma once

#include "data/pieces.hpp"
#include "data/sources.hpp"
#include "data/tokens/padding.hpp"

namespace regrad::data {

/// Text that has been turned into tokens.
struct TokenStore {
  Pieces sequences;
  Ints starts;  ///< the first sequence of each row, and then their count
  /// For each row, where the task has them.
  std::optional<Tensor> labels{}, weights{};
  KeptRows kept{};
  uint64_t digest = 0;

  TextTask task = TextTask::chat;
  TextModel model{};
  TextModel::Attention attention{};
  int64_t limit = 0;
  int64_t pad = 0;
  std::string target{};  ///< the name under which that is fed; empty to predict
};

/// Its batches are what the model and its loss take: padded or packed, and with a decoder's labels
/// one place ahead of its tokens.
std::shared_ptr<Dataset> datasetOf(TokenStore store, DatasetInfo info);

}  // namespace regrad::data
