#include "plan/allocator.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/error.hpp"
#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad::plan {
namespace {

/// Best fit over the gaps of an arena that grows at its end.
class Gaps {
 public:
  size_t end() const { return end_; }

  size_t take(size_t bytes) {
    if (const auto fit = bySize_.lower_bound({bytes, 0}); fit != bySize_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const size_t offset = absorbGapBefore(end_);
    end_ = offset + bytes;
    return offset;
  }

  void release(size_t offset, size_t bytes) {
    size_t stop = offset + bytes;
    if (byOffset_.contains(stop)) stop += remove(stop);
    const size_t start = absorbGapBefore(offset);
    insert(start, stop - start);
  }

 private:
  /// Removes the gap that ends at `offset`, if any, and gives the start of the free stretch.
  size_t absorbGapBefore(size_t offset) {
    const auto after = byOffset_.lower_bound(offset);
    if (after == byOffset_.begin()) return offset;
    const auto [start, size] = *std::prev(after);
    return start + size == offset ? offset - remove(start) : offset;
  }

  void insert(size_t offset, size_t bytes) {
    byOffset_[offset] = bytes;
    bySize_.emplace(bytes, offset);
  }

  size_t remove(size_t offset) {
    const size_t bytes = byOffset_.extract(offset).mapped();
    bySize_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> byOffset_;
  std::set<std::pair<size_t, size_t>> bySize_;
  size_t end_ = 0;
};

struct Event {
  size_t step;
  bool ends;
  size_t block;
  auto operator<=>(const Event&) const = default;
};

/// Slower, but it leaves fewer gaps: each block goes as low as the larger ones allow.
Allocation largestFirst(std::span<const Lifetime> blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });
  Allocation allocation{std::vector<size_t>(blocks.size())};
  std::vector<size_t> placed;  // by offset
  for (const size_t i : order) {
    size_t& offset = allocation.offsets[i];
    for (const size_t j : placed) {
      if (blocks[j].last < blocks[i].first || blocks[i].last < blocks[j].first) continue;
      if (allocation.offsets[j] >= offset + blocks[i].bytes) break;
      offset =
          std::max<size_t>(offset, allocation.offsets[j] + roundUp(blocks[j].bytes, kAlignment));
    }
    const auto offsetOf = [&](size_t j) { return allocation.offsets[j]; };
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offsetOf), i);
    allocation.bytes =
        std::max<size_t>(allocation.bytes, offset + roundUp(blocks[i].bytes, kAlignment));
  }
  return allocation;
}

void checkDisjoint(std::span<const Lifetime> blocks, const std::vector<Event>& events,
                   const Allocation& allocation) {
  std::map<size_t, size_t> live;  // start -> end
  for (const Event& event : events) {
    const size_t start = allocation.offsets[event.block];
    const size_t end = start + blocks[event.block].bytes;
    if (event.ends) {
      live.erase(start);
      continue;
    }
    const auto after = live.lower_bound(end);
    require(end <= allocation.bytes && (after == live.begin() || std::prev(after)->second <= start),
            "the planner put two tensors in the same memory");
    live[start] = end;
  }
}

}  // namespace

Allocation placeInArena(std::span<const Lifetime> blocks) {
  std::vector<Event> events;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes == 0) continue;
    events.insert(events.end(), {{blocks[i].first, false, i}, {blocks[i].last, true, i}});
  }
  std::ranges::sort(events);

  Gaps gaps;
  Allocation allocation{std::vector<size_t>(blocks.size())};
  for (const Event& event : events) {
    const size_t bytes = roundUp(blocks[event.block].bytes, kAlignment);
    size_t& offset = allocation.offsets[event.block];
    if (event.ends) {
      gaps.release(offset, bytes);
    } else {
      offset = gaps.take(bytes);
    }
  }
  allocation.bytes = gaps.end();
  constexpr size_t kWorthSaving = size_t{16} << 20, kMostBlocks = 4096;
  if (allocation.bytes > kWorthSaving && blocks.size() <= kMostBlocks) {
    Allocation other = largestFirst(blocks);
    if (other.bytes < allocation.bytes) allocation = std::move(other);
  }
  checkDisjoint(blocks, events, allocation);
  return allocation;
}

}  // namespace regrad::plan
