#include "base/spare_memory.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "base/memory.hpp"

namespace regrad {

// Nobody waits for the lock, which a thread that did not survive a fork may hold.
struct SpareMemory::Shelf {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  Shelf() { blocks.reserve(kMostBlocks); }

  Block take(size_t wanted) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return {};
    const auto found = std::ranges::find_if(blocks, [=](const Block& block) {
      return wanted <= block.bytes && block.bytes - wanted <= wanted / 4;
    });
    if (found == blocks.end()) {
      blocks.clear();
      bytes = 0;
      return {};
    }
    Block block = std::move(*found);
    blocks.erase(found);
    bytes -= block.bytes;
    return block;
  }

  void put(Block block) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || blocks.size() == kMostBlocks || bytes + block.bytes > mostBytes) return;
    bytes += block.bytes;
    blocks.push_back(std::move(block));
  }

  static constexpr size_t kMostBlocks = 64;
  std::atomic<size_t> mostBytes = 0;
  std::mutex mutex;
  std::vector<Block> blocks;
  size_t bytes = 0;
};

SpareMemory::SpareMemory() : shelf_(std::make_shared<Shelf>()) {}

void SpareMemory::mayKeep(size_t bytes) {
  if (bytes > shelf_->mostBytes) shelf_->mostBytes = bytes;
}

std::shared_ptr<std::byte> SpareMemory::take(size_t bytes) {
  constexpr size_t kLeastBytes = size_t{1} << 20;  // malloc keeps smaller blocks by itself
  if (bytes < kLeastBytes) return allocate(bytes);
  Shelf::Block block = shelf_->take(bytes);
  if (!block.memory) block = {allocate(bytes), bytes};
  std::byte* const memory = block.memory.get();
  return {memory, [home = std::weak_ptr(shelf_), block = std::move(block)](std::byte*) mutable {
            Shelf::Block own = std::move(block);
            if (const std::shared_ptr<Shelf> shelf = home.lock()) shelf->put(std::move(own));
          }};
}

size_t SpareMemory::spareBytes() const {
  const std::scoped_lock lock(shelf_->mutex);
  return shelf_->bytes;
}

}  // namespace regrad
