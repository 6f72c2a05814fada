#include "data/spool.hpp"

namespace regrad::data {

void Spool::append(ByteSpan bytes) {
  constexpr size_t kMostInMemory = size_t{64} << 20;
  if (buffer_.size() + bytes.size() > kMostInMemory) spill();
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void Spool::spill() {
  if (!file_) file_ = std::make_shared<system::ScratchFile>();
  file_->write(buffer_);
  spilled_ += buffer_.size();
  buffer_.clear();
}

Bytes Spool::finish() {
  if (!file_) {
    const auto kept = std::make_shared<std::vector<std::byte>>(std::move(buffer_));
    return {*kept, kept};
  }
  spill();
  return file_->contents();
}

}  // namespace regrad::data
