#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "regrad/dataset.hpp"

namespace regrad::data {

/// What reading text must know of a model that takes token ids.
struct TextModel {
  enum class Gives {
    states,  ///< a vector for each token
    embedding,
    classScores,
    vector,  ///< one of those two
    tokenScores,
  };
  /// What only running the model shows.
  struct Attention {
    bool isCausal = false;
    bool keepsRowsApart = false;  ///< of those that are packed into one
    bool addsMask = false;        ///< whether a square mask is added to the scores
  };

  TensorInfo tokens;
  std::optional<TensorInfo> mask{}, types{}, positions{};
  /// After an encoder, which then takes those above.
  std::optional<TensorInfo> decoderTokens{};
  std::optional<int64_t> startToken{};

  Gives gives = Gives::states;
  std::string output{};
  int64_t width = 0;  ///< of that output, if it is known
  std::vector<std::string> classes{};
  bool takesNewClasses = false;  ///< whether data with other classes gets it a new head

  std::optional<std::filesystem::path> folder{};  ///< if that has a tokenizer
  std::optional<int64_t> context{};
  std::function<Attention()> attention{};

  bool hasSquareMask() const { return mask && mask->shape.size() > 2; }
};

/// The length at which an input of tokens is fixed, if it is.
inline std::optional<int64_t> fixedLengthOf(const TensorInfo& tokens) {
  const auto* size = tokens.shape.empty() ? nullptr : std::get_if<int64_t>(&tokens.shape.back());
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

inline bool generates(TextTask task) { return task <= TextTask::next_token; }

}  // namespace regrad::data
