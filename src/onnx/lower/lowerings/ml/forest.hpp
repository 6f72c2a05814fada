#pragma once

#include <array>
#include <vector>

#include "base/ints.hpp"
#include "regrad/tensor.hpp"

namespace regrad::onnx {

/// Decision trees. A link is the position of a split, or the complement of that of a leaf.
struct Forest {
  /// These two are numbered as TreeEnsemble numbers them.
  enum class Test : uint8_t { atMost, less, atLeast, greater, equal, unequal, member };
  enum class Aggregate { average, sum, min, max };

  struct Split {
    double threshold;  ///< for Test::member, the position of its set
    int64_t feature;
    std::array<int64_t, 2> next;  ///< where the test fails, and where it holds
    Test test;
    bool missingHolds;  ///< NaN passes the test
  };

  struct Vote {
    int64_t target;
    double weight;
  };

  /// Throws unless every link and target exists, and every path ends in a leaf.
  void validate() const;

  /// From float32 or float64 rows [N, features], the scores [N, targets] in the same type. A target
  /// that gets no vote scores 0.
  Tensor predict(const Tensor& rows) const;

  Ints roots;
  std::vector<Split> splits;
  std::vector<std::vector<double>> sets;  ///< each sorted
  std::vector<std::vector<Vote>> leaves;
  int64_t targets = 0;
  Aggregate aggregate = Aggregate::sum;
};

}  // namespace regrad::onnx
