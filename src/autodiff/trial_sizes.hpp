#pragma once

#include <unordered_map>

#include "ir/graph.hpp"

namespace regrad::autodiff {

/// What sizes come to if every dynamic axis has one large prime size. Exporters spell one size in
/// many ways, and no solver relates those, but their numbers show which is a multiple of which.
class TrialSizes {
 public:
  int64_t operator()(Dim dim);
  /// Of the product.
  double operator()(const Shape& shape);

 private:
  Value constantFor(Value x);

  std::unordered_map<Value, Value> constants_;
};

}  // namespace regrad::autodiff
