#include "plan/allocator.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/error.hpp"
#include "base/forced_paths.hpp"
#include "base/ints.hpp"
#include "base/memory.hpp"

namespace regrad::plan {
namespace {

/// A set in a sorted array. Few entries are in it at once, and most that come and go are near its
/// end, so this beats a tree.
class Sorted {
 public:
  using Entry = std::pair<size_t, size_t>;

  /// The least entry that is not below `entry`, and the greatest that is below it.
  std::optional<Entry> from(Entry entry) const {
    const auto at = placeOf(entry);
    return at == entries_.end() ? std::nullopt : std::optional(*at);
  }
  std::optional<Entry> before(Entry entry) const {
    const auto at = placeOf(entry);
    return at == entries_.begin() ? std::nullopt : std::optional(*std::prev(at));
  }
  void insert(Entry entry) { entries_.insert(placeOf(entry), entry); }
  void erase(Entry entry) { entries_.erase(placeOf(entry)); }

 private:
  std::vector<Entry>::const_iterator placeOf(Entry entry) const {
    return std::ranges::lower_bound(entries_, entry);
  }

  std::vector<Entry> entries_;
};

/// Best fit over the gaps of an arena that grows at its end.
class Gaps {
 public:
  size_t end() const { return end_; }

  size_t take(size_t bytes) {
    if (const auto fit = bySize_.from({bytes, 0})) {
      const auto [size, offset] = *fit;
      remove(offset, size);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const size_t offset = absorbGapBefore(end_);
    end_ = offset + bytes;
    return offset;
  }

  void release(size_t offset, size_t bytes) {
    size_t stop = offset + bytes;
    if (const auto next = byOffset_.from({stop, 0}); next && next->first == stop) {
      remove(stop, next->second);
      stop += next->second;
    }
    const size_t start = absorbGapBefore(offset);
    insert(start, stop - start);
  }

 private:
  /// Removes the gap that ends at `offset`, if any, and gives the start of the free stretch.
  size_t absorbGapBefore(size_t offset) {
    const auto gap = byOffset_.before({offset, 0});
    if (!gap || gap->first + gap->second != offset) return offset;
    remove(gap->first, gap->second);
    return gap->first;
  }

  void insert(size_t offset, size_t bytes) {
    byOffset_.insert({offset, bytes});
    bySize_.insert({bytes, offset});
  }

  void remove(size_t offset, size_t bytes) {
    byOffset_.erase({offset, bytes});
    bySize_.erase({bytes, offset});
  }

  Sorted byOffset_, bySize_;
  size_t end_ = 0;
};

struct Event {
  size_t block;
  bool ends;
};

/// Step by step: the blocks that begin, and then those that end.
std::vector<Event> eventsOf(std::span<const Lifetime> blocks) {
  size_t steps = 0;
  for (const Lifetime& block : blocks) steps = std::max(steps, block.last + 1);
  const auto forEach = [&](auto visit) {
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].bytes == 0) continue;
      visit(2 * blocks[i].first, Event{i, false});
      visit(2 * blocks[i].last + 1, Event{i, true});
    }
  };
  std::vector<size_t> earlier(2 * steps + 1);  // the number of events before each time
  forEach([&](size_t time, Event /*event*/) { ++earlier[time + 1]; });
  std::partial_sum(earlier.begin(), earlier.end(), earlier.begin());
  std::vector<Event> events(earlier.back());
  forEach([&](size_t time, Event event) { events[earlier[time]++] = event; });
  return events;
}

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
  Sorted live;  // starts and ends
  for (const Event& event : events) {
    const size_t start = allocation.offsets[event.block];
    const size_t end = start + blocks[event.block].bytes;
    if (event.ends) {
      live.erase({start, end});
      continue;
    }
    const auto below = live.before({end, 0});
    require(end <= allocation.bytes && (!below || below->second <= start),
            "the planner put two tensors in the same memory");
    live.insert({start, end});
  }
}

}  // namespace

Allocation placeInArena(std::span<const Lifetime> blocks) {
  const std::vector<Event> events = eventsOf(blocks);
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
  if (takenByForce(Path::placement)) allocation = largestFirst(blocks);
  checkDisjoint(blocks, events, allocation);
  return allocation;
}

}  // namespace regrad::plan
