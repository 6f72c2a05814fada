#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "data/layout.hpp"

// The value that one cell of a table stands for. The caller adds its place to an error.

namespace regrad::data {

/// Reads numbers with one decimal mark: the one that the first cell to tell them apart has.
class NumberReader {
 public:
  NumberReader(const Layout& layout, std::optional<char> decimal);

  double real(std::string_view cell);
  /// The 64 bits of a cell that `real` has read as `rounded`, which is whole. Nothing where `dtype`
  /// cannot hold it, or where it is too large for a double to be exact and lacks some digits.
  std::optional<uint64_t> whole(std::string_view cell, double rounded, DType dtype) const;

 private:
  char findMark(std::string_view first) const;

  const Layout& layout_;
  std::optional<char> decimal_;
};

/// Spells the words of one column as the model's encoder does.
class CategoryReader {
 public:
  explicit CategoryReader(const FeatureInfo& feature);

  /// It lasts as long as both `cell` and the feature. Throws where the model would.
  std::string_view word(std::string_view cell);
  /// The first word that was none of the categories, or "".
  const std::string& unknown() const { return unknown_; }

 private:
  const FeatureInfo& feature_;
  std::unordered_set<std::string_view> exact_;
  /// Nothing where several categories are spelled alike.
  std::unordered_map<std::string, std::optional<std::string_view>> alike_;
  std::string unknown_;
};

}  // namespace regrad::data
