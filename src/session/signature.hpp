#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "regrad/model.hpp"

namespace regrad::session {

/// The name of each input of a session's graph begins with its kind, as "input:" or "weight:", so
/// no name of the user's can stand for one of ours. These convert that of an entry of a feed.
std::string nameInGraph(const std::string& fed);
std::optional<std::string> nameInFeed(const std::string& graphInput);

/// The types of a feed as a graph is built for them. Each axis is a size or the name of a symbol.
struct Signature {
  struct Input {
    DType dtype;
    std::vector<Axis> shape;
    TensorView::Kind kind = TensorView::Kind::tensor;
    std::vector<Input> items{};  ///< of a sequence or a map, with fixed sizes

    bool operator==(const Input&) const = default;
  };
  std::map<std::string, Input> inputs;
  bool operator==(const Signature&) const = default;

  std::map<std::string, Value> addTo(Graph& graph) const;
  /// The size of each symbol in `feed`.
  std::map<std::string, int64_t> sizesIn(const Feed& feed) const;
};

/// What a feed must hold.
struct FeedRules {
  std::vector<TensorInfo> required{};
  std::vector<TensorInfo> optional{};
  std::vector<std::string> targets{};  ///< required, of any type: the loss checks them
  std::vector<std::string> ignored{};
  bool anyBatch = false;  ///< lets the first axis differ from a fixed size

  /// The most general signature that fits `feed`. Throws where the feed breaks a rule.
  Signature signatureOf(const Feed& feed) const;
  /// The signature that the required inputs declare, unless one has no rank or there are targets.
  std::optional<Signature> declared() const;
};

}  // namespace regrad::session
