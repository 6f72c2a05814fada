#pragma once

#include <cstddef>
#include <memory>

namespace regrad {

/// Allocates blocks that come back to it when their last owner lets go, on any thread. The system
/// would unmap a large one, and clear each page of the next.
class SpareMemory {
 public:
  SpareMemory();

  /// It keeps no more than the most that this was given, and at first nothing.
  void mayKeep(size_t bytes);

  /// As `allocate`. The block may outlive this. A size that no spare block fits frees them all.
  std::shared_ptr<std::byte> take(size_t bytes);
  size_t spareBytes() const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace regrad
