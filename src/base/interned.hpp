#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace regrad {

/// Mixes values, in order, into a hash whose upper half is the better one.
class Hasher {
 public:
  template <class T>
  void operator()(const T& value) {
    hash_ = (std::rotl(hash_, 23) ^ std::hash<T>()(value)) * 0x9e3779b97f4a7c15;
  }
  uint32_t hash() const { return static_cast<uint32_t>(hash_ >> 32); }

 private:
  uint64_t hash_ = 1;
};

/// Objects that are found by a hash of their contents. They never move, and are never removed.
template <class T>
class Interned {
 public:
  size_t size() const { return size_; }
  /// In the order of adding.
  const T& operator[](size_t i) const { return blocks_[i / kBlock][i % kBlock]; }

  /// The object of this hash that `matches`, or null.
  template <class Matches>
  const T* find(uint32_t hash, Matches matches) const {
    if (slots_.empty()) return nullptr;
    for (size_t at = first(hash); slots_[at].place != 0; at = next(at)) {
      if (slots_[at].hash != hash) continue;
      if (const T& object = (*this)[slots_[at].place - 1]; matches(object)) return &object;
    }
    return nullptr;
  }

  T& add(uint32_t hash, T&& object) {
    if (2 * size_ >= slots_.size()) grow();
    if (blocks_.size() * kBlock == size_) blocks_.push_back(emptyBlock());
    T& added = blocks_.back().emplace_back(std::move(object));
    enter({hash, static_cast<uint32_t>(++size_)});
    return added;
  }

 private:
  static constexpr size_t kBlock = 32;
  struct Slot {
    uint32_t hash = 0;
    uint32_t place = 0;  ///< from 1; 0 in an empty slot
  };

  static std::vector<T> emptyBlock() {
    std::vector<T> block;
    block.reserve(kBlock);
    return block;
  }

  size_t first(uint32_t hash) const { return (uint64_t{hash} * slots_.size()) >> 32; }
  size_t next(size_t at) const { return (at + 1) & (slots_.size() - 1); }

  void enter(Slot slot) {
    size_t at = first(slot.hash);
    while (slots_[at].place != 0) at = next(at);
    slots_[at] = slot;
  }

  void grow() {
    std::vector<Slot> old(slots_.empty() ? 2 * kBlock : 4 * slots_.size());
    old.swap(slots_);
    for (const Slot slot : old) {
      if (slot.place != 0) enter(slot);
    }
  }

  std::vector<std::vector<T>> blocks_;
  std::vector<Slot> slots_;  ///< a power of two of them
  size_t size_ = 0;
};

}  // namespace regrad
