#pragma once

#include <bitset>
#include <limits>
#include <string_view>
#include <vector>

#include "ir/value.hpp"
#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// The opsets from `since` up to `until`.
struct Versions {
  constexpr Versions(int64_t first = 1, int64_t end = std::numeric_limits<int64_t>::max())
      : since(first), until(end) {}
  bool contain(int64_t opset) const { return since <= opset && opset < until; }
  int64_t since;
  int64_t until;
};

/// What ONNX allows a node of an op to have, read from two short texts. For MaxPool:
///
///     operands:    "T -> 2 | T: floats bf16@22 int8@12 uint8@12"
///     attributes:  "kernel_shape:ints! strides:ints ceil_mode:int@10"
///
/// The operands are a word for each input; after "->", the most outputs, if that is not 1; and
/// after each "|", the types that a variable ranges over. An input is a type or a variable, and
/// inputs of one variable have one type. A type is a name from NumPy, or one of the groups in
/// signature.cpp; "sequence", "map" and "any" take other things than tensors. A word may end in "?"
/// (optional), "*" (any number) or "!" (a required attribute), and then in "@13" (from opset 13 on)
/// or "<13" (before it).
class Signature {
 public:
  Signature(std::string_view operands, std::string_view attributes);

  /// Throws the rule that the node breaks, if any.
  void check(const NodeProto& node, const Values& inputs) const;
  /// Throws unless `dtype` is among the types of the variable `name`.
  void checkType(std::string_view name, DType dtype, int64_t opset, std::string_view what) const;
  /// Whether input `i` of the node may hold this type.
  bool takes(const NodeProto& node, size_t i, DType dtype) const;
  /// Whether the node may have this attribute, and name this type with it.
  bool offers(const NodeProto& node, std::string_view attribute, DType dtype) const;

 private:
  struct Word {
    explicit Word(std::string_view text);
    std::string_view name;
    std::string_view kind;  ///< of an attribute: what follows the colon
    char mark = 0;
    Versions versions;
  };
  using Words = std::vector<Word>;
  using TypeSet = std::bitset<32>;

  static Words wordsOf(std::string_view text);
  TypeSet typesOf(std::string_view name, int64_t opset) const;
  void checkInputs(const NodeProto& node, const Values& inputs) const;
  void checkAttributes(const NodeProto& node) const;

  Words inputs_;
  size_t mostOutputs_ = 1;
  std::vector<std::pair<std::string_view, Words>> variables_;
  Words attributes_;
};

}  // namespace regrad::onnx
