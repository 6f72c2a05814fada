#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "regrad/model.hpp"

namespace regrad {

/// The types of a feed as a graph is built for them. Each axis is a size or the name of a symbol.
struct FeedSignature {
  struct Input {
    DType dtype;
    std::vector<Axis> shape;
    TensorView::Kind kind = TensorView::Kind::tensor;
    std::vector<Input> items{};  ///< of a sequence or a map, with fixed sizes
    bool isNarrowed = false;     ///< fed as float64, and read as float32

    bool operator==(const Input&) const = default;
  };
  std::map<std::string, Input> inputs;
  bool operator==(const FeedSignature&) const = default;

  std::map<std::string, Value> addTo(Graph& graph) const;
  /// The size of each symbol in `feed`.
  std::map<std::string, int64_t> sizesIn(const Feed& feed) const;
};

/// What a feed must hold.
struct FeedRules {
  std::vector<TensorInfo> required{};
  std::vector<TensorInfo> optional{};
  std::vector<std::string> targets{};  ///< required, of any type: the loss checks them
  std::vector<std::string> optionalTargets{};
  std::vector<std::string> ignored{};
  bool anyBatch = false;      ///< lets the first axis differ from a fixed size
  bool takesFloat64 = false;  ///< for an input of float32

  /// The most general signature that fits `feed`. Throws where the feed breaks a rule.
  FeedSignature signatureOf(const Feed& feed) const;
  /// The signature that the required inputs declare, unless one has no rank or there are targets.
  std::optional<FeedSignature> declared() const;
};

/// The size of a batch's first axis: the first that is not 1, since a flag has one for all rows.
int64_t rowsOf(const Feed& batch);
/// Whether none of its arrays has a row.
bool isEmpty(const Feed& batch);

}  // namespace regrad
