#pragma once

#include <random>

#include "base/ints.hpp"
#include "regrad/tensor.hpp"

namespace regrad::session {

/// Cuts arrays that hold all rows along their first axis into batches. The last may be short.
class Batches {
 public:
  /// Borrows `data`. Throws unless all arrays have the same number of rows, and have some.
  Batches(const Feed& data, int64_t size);

  int64_t count() const { return ceilDiv(std::ssize(order_), size_); }
  int64_t rowsIn(int64_t batch) const {
    return std::min(size_, std::ssize(order_) - batch * size_);
  }
  void shuffle(std::mt19937_64& random);
  /// It is valid until the next call.
  Feed operator[](int64_t batch);

 private:
  const Feed& data_;
  int64_t size_;
  Ints order_;
  Tensors buffers_;
};

}  // namespace regrad::session
