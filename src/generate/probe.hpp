#pragma once

#include <optional>

#include "ir/rewriter.hpp"

namespace regrad::generate {

/// The numbers of tokens in one run of a decoder, as its graph has them.
struct Lengths {
  Value heldInput;  ///< the int64 scalar that each run gives
  Dim held;         ///< the earlier tokens
  Dim count;        ///< the new ones
};

/// What a decoder's sizes and positions are for some numbers of tokens. Exporters compute those in
/// ways that no rewrite would see through.
class Probe {
 public:
  /// A `count` that the graph fixes stays as it is. Other symbols get sizes of their own.
  Probe(const Lengths& lengths, int64_t held, int64_t count);

  int64_t held() const { return held_; }
  int64_t count() const { return count_; }
  int64_t total() const { return held_ + count_; }

  /// These give nothing for what depends on the tokens, or fails.
  std::optional<Tensor> operator()(Value value);
  std::optional<int64_t> operator()(Dim dim);
  std::optional<Ints> operator()(const Shape& shape);

 private:
  int64_t held_, count_;
  Graph graph_;
  Rewriter copy_;
};

/// Two probes that differ only in the earlier tokens.
class Probes {
 public:
  explicit Probes(const Lengths& lengths) : first(lengths, 5, 2), second(lengths, 11, 2) {}

  /// Whether the size changes as the cache fills.
  bool varies(Dim dim) { return !dim.isStatic() && first(dim) != second(dim); }
  /// Whether it is the number of all tokens so far.
  bool isTotal(Dim dim) { return first(dim) == first.total() && second(dim) == second.total(); }

  Probe first, second;
};

/// Which values follow from the lengths alone, and not from the tokens or a cache.
ValueMap<bool> independentOfTokens(const std::vector<const Node*>& nodes, const Lengths& lengths);

}  // namespace regrad::generate
