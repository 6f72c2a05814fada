#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/pattern.hpp"
#include "regrad/patterns.hpp"

namespace regrad::onnx {

class File;

enum class Mode {
  asFiled,    ///< what the file says, as ONNX defines it
  inference,  ///< BatchNormalization uses its running statistics, and Dropout is as filed
  training,   ///< BatchNormalization is as filed, and a Dropout is on unless its mode is fed
};

struct LowerOptions {
  Mode mode = Mode::asFiled;
  /// The value of each graph input, and of any initializer that is not to be a constant.
  std::map<std::string, Value> bindings{};
  /// Tensors to wrap in ops::tag, as those that a Gradient node names always are.
  std::set<std::string> tagged{};
  /// The key of ops::randomUniform.
  Value randomKey{};
  /// The samples that the result will be mapped over, and that batch statistics then cover.
  Dim samples = 1;
  /// If given, only the nodes that make these tensors are lowered. It holds all that they read.
  const std::set<std::string>* needed = nullptr;
  /// If given, the initializers that were decoded so far, so that lowerings share their memory.
  Tensors* decoded = nullptr;
};

struct Lowered {
  /// Every tensor of the main graph by name; initializers that are not used may be absent.
  std::map<std::string, Value> tensors;
  /// In training mode, the next value of each initializer that holds a running statistic.
  std::map<std::string, Value> statistics;
};

/// Turns the file's nodes into primitives, counting each under its lowering's name. Throws an Error
/// that lists all unsupported ops, or names an invalid node; and NeedsFeed.
Lowered lower(const File& file, Graph& graph, const LowerOptions& options, RuleCounts& counts);

/// Throws the Error that lists all unsupported ops, if there are any.
void requireSupported(const File& file);

/// One mandatory entry for each op, named Lower<Op>.
std::vector<PatternInfo> loweringPatterns();

}  // namespace regrad::onnx
