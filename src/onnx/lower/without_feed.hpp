#pragma once

#include "ir/graph.hpp"
#include "onnx/format/proto.hpp"

namespace regrad::onnx {

/// The observer of a graph that will never have a feed, as in saving a derivative or finding types.
struct WithoutFeed {
  [[noreturn]] Tensor operator()(Value, const Values&) const { throw NeedsFeed(); }

  static constexpr std::string_view kNoCulprit = "a node";
  /// The innermost node that needed a feed all the same.
  std::string culprit{kNoCulprit};
  /// The outputs of the outermost node that it lies in, if that is an If.
  Names fork{};
};

inline bool hasNoFeed(const Graph& graph) {
  return graph.observer.target<WithoutFeed>() != nullptr;
}

}  // namespace regrad::onnx
