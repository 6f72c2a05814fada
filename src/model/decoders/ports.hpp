#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/ints.hpp"
#include "onnx/format/file.hpp"

namespace regrad {

/// What an input of a language model wants.
enum class Role {
  tokens,
  mask,       ///< a one for each token so far
  positions,  ///< of the new tokens
  zeros,      ///< for each new token
  held,       ///< the number of earlier tokens
  rowsKept,   ///< of the logits
  usesPast,   ///< the flag of a merged decoder
  prompt,     ///< the encoder's tokens, where one file holds both halves
  promptMask,
  encoded,  ///< the encoder's result
};

/// An input that takes what an output gave for the tokens before.
struct Past {
  std::string name;
  std::string present;
  DType dtype;
  Ints empty{};  ///< its shape before the first token
  /// That has a row for each token. A recurrent state has none.
  std::optional<int64_t> axis{};
  bool isOfPrompt = false;  ///< made once from the encoder's result, for cross-attention

  bool grows() const { return axis && !isOfPrompt; }
  /// The elements of one token.
  int64_t rowSize() const {
    Ints row = empty;
    if (axis) row[*axis] = 1;
    return product(row);
  }
};

/// The meanings of a model's inputs, by the names that exporters give them, and otherwise by their
/// types and order.
struct Roles {
  struct Input {
    TensorInfo info;
    Role role;
  };

  /// Throws unless one takes tokens.
  explicit Roles(const onnx::File& file);
  /// Nothing unless the model takes tokens, and names each other input for what it is.
  static std::optional<Roles> named(const onnx::File& file);

  /// Null where there is none.
  const TensorInfo* find(Role role) const;
  /// The size of that input's last axis, if the file fixes it.
  std::optional<int64_t> fixedLength(Role role) const;

  std::vector<Input> inputs;
  std::vector<TensorInfo> pastInputs;  ///< all others
  std::string result;                  ///< the logits, or an encoder's states
};

/// The same, with the shape of each past and the output that is its next value.
struct Ports : Roles {
  /// `opener` is the file that runs the first tokens, if that is another.
  explicit Ports(const onnx::File& file, const onnx::File* opener = nullptr);

  std::vector<Past> pasts;
};

bool mentions(const std::string& name, std::initializer_list<std::string_view> words);

}  // namespace regrad
