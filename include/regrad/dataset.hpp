#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "regrad/tensor.hpp"

namespace regrad {

/// Rows that are read on demand, and so may be more than memory holds.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t rows() const = 0;

  /// The listed rows, along the first axis of each array. It may be called from any one thread at a
  /// time. Rows for training come with a `seed`, which alone decides any random crop or flip.
  virtual Tensors read(std::span<const std::int64_t> rows,
                       std::optional<std::uint64_t> seed) const = 0;
};

}  // namespace regrad
