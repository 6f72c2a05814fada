#pragma once

#include <memory>
#include <vector>

#include "base/system.hpp"
#include "data/bytes.hpp"

namespace regrad::data {

/// Collects bytes: in memory while they are few, and then in a nameless file in $TMPDIR, so that
/// what is inflated or parsed may be larger than memory.
class Spool {
 public:
  void append(ByteSpan bytes);
  uint64_t size() const { return spilled_ + buffer_.size(); }
  /// Call it once, last.
  Bytes finish();

 private:
  void spill();

  std::vector<std::byte> buffer_;
  std::shared_ptr<system::ScratchFile> file_;
  uint64_t spilled_ = 0;
};

}  // namespace regrad::data
