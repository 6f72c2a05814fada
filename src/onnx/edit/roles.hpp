#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "onnx/edit/uses.hpp"

namespace regrad::onnx {

/// What a graph does with each of its initializers.
class Roles {
 public:
  /// Of several that a tensor has, the first counts.
  enum class Role {
    matrix,         ///< of a product, a convolution or an embedding
    layerInput,     ///< any other input of a layer, such as a bias
    epsilon,        ///< a single number under a root or a logarithm, or in a divisor
    inputScaling,   ///< shifts or scales the features of an input on their way to a layer
    outputScaling,  ///< the same after the last layer
    other,
  };
  /// The best way in which a gradient reaches a tensor.
  enum class Reach {
    none,
    setting,   ///< through an exponent or a bound
    exponent,  ///< through the exponent of what cannot be negative
    decision,  ///< from the scores under an ArgMax or a comparison, which a loss may name
    output,
  };

  explicit Roles(const File& file);

  Role of(const TensorProto& tensor) const;
  Reach reach(std::string_view tensor) const;
  /// Why no gradient of an output does.
  std::string whyUnreached(std::string_view tensor) const;
  bool isOnlyInAngles(std::string_view tensor) const { return !outsideAngles_.contains(tensor); }
  /// Whether it is the W or the b of some x W + b.
  bool isInAffineLayer(std::string_view tensor) const;
  bool hasLayers() const { return !afterLayer_.empty(); }
  /// Those that do more than rearrange it, in subgraphs too.
  const std::vector<Use>& usesOf(std::string_view tensor) const;

 private:
  using NameSet = std::unordered_set<std::string_view>;

  void followData();
  bool isLayer(const NodeProto& node) const;
  bool keepsFeatures(const NodeProto& node) const;
  Role roleIn(const Use& use, const Ints& shape) const;
  void reachBack(const GraphProto& graph, Reach least, bool stopsAtAngles, NameSet& reached) const;

  const File& file_;
  Uses directUses_;
  std::unordered_map<std::string_view, std::string_view> views_;  ///< the initializer under each
  std::unordered_map<std::string_view, std::vector<Use>> uses_;
  NameSet fed_, raw_, afterLayer_, beforeLayer_, intoLayer_, guarded_, outsideAngles_;
  std::unordered_map<std::string_view, Reach> reach_;
};

}  // namespace regrad::onnx
