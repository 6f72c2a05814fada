#pragma once

#include "base/compact.hpp"
#include "runtime/runtime.hpp"

namespace regrad {

/// One of an optimizer's slots that the runtime's state holds in fewer bits than float32.
struct CompactSlot {
  std::string key;
  Compact format;

  /// Of its parts in the state.
  std::vector<std::string> keys() const;
  /// Tells its random numbers from those of other slots, in whatever order a file lists them.
  uint32_t stream() const;
  /// It starts as zeros.
  void addTo(Runtime& runtime, const Ints& shape) const;
  /// In float32.
  Tensor read(const Runtime& runtime) const;
  /// The parts that hold float32 `values`, by their keys. What `read` gave is kept exactly.
  Tensors partsFor(const TensorView& values) const;
};

}  // namespace regrad
