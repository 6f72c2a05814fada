#pragma once

namespace regrad::onnx {

/// A set of rules for restoring a model's parameters. A checkpoint fits only the graph that its
/// rules gave, so a rule that changes the graph comes with a new revision.
enum class Revision {
  first,
  omissions,  ///< also what exporters leave out, and what any of them merge
  newest = omissions,
};

}  // namespace regrad::onnx
