#pragma once

#include "onnx/lower/registry.hpp"

// Control flow and recurrent layers where there will never be a feed to unroll them under.

namespace regrad::onnx {

/// The observer that marks such a graph.
struct WithoutFeed {
  [[noreturn]] Tensor operator()(Value, const Values&) const { throw NeedsFeed(); }
  /// The last node that needed a feed all the same.
  std::string culprit = "a node";
  /// The outputs of the outermost node that it lies in, if that is an If.
  Names fork{};
};

/// Whether it is a recurrent layer over a dynamic length. That may lower to one fused op, whose
/// definition then needs the feed.
bool recursOverDynamicLength(const OnnxNode& node);

/// Lowers a node that needed a feed into ops::scan. Throws NeedsFeed where that does not help.
Values stage(const OnnxNode& node, const Registration& registration);

}  // namespace regrad::onnx
