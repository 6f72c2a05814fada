#pragma once

#include "base/ints.hpp"
#include "data/spool.hpp"
#include "regrad/tensor.hpp"

namespace regrad::data {

/// Joins batches along their first axis.
class SpooledRows {
 public:
  /// Throws, with the name, where the rows have another shape than those before.
  void add(const std::string& name, const TensorView& batch);
  /// Call it once, last. Large results lie in a scratch file, and cannot be written to.
  Tensor finish();

 private:
  DType dtype_ = DType::float32;
  Ints shape_;
  Spool elements_;
  std::vector<std::string> strings_;
};

}  // namespace regrad::data
