#pragma once

#include <span>
#include <string>
#include <variant>

#include "onnx/lower/onnx_node.hpp"
#include "onnx/lower/signature.hpp"

namespace regrad::onnx {

/// One op, in the opsets where one function lowers it.
struct Op {
  /// With its domain in front, unless that is ONNX's own: "ai.graphcore.Log1p".
  std::string_view name;
  Versions versions;
  std::variant<Value (*)(const OnnxNode&), Values (*)(const OnnxNode&)> lower;
  /// See Signature for these two.
  std::string_view operands;
  std::string_view attributes{};
};

using OpTable = std::span<const Op>;

/// The tables of all built-in ops, from the files under lowerings/.
std::vector<OpTable> opTables();

struct Registration {
  const Op& op;
  Signature signature;
  std::string pattern;  ///< "LowerConv"

  /// With any gradient that the program has registered.
  Values lower(const OnnxNode& node) const;
};

/// Null where the node's op is not supported in the node's opset.
const Registration* findOp(const NodeProto& node);

/// The built-in ops, with their domains.
Names opNames();

/// The ops of the file that `findOp` does not know, each once, sorted.
std::vector<std::string> unsupportedOps(const File& file);

}  // namespace regrad::onnx
