#include "kernels/table_rows.hpp"

#include <bit>
#include <cstring>
#include <span>

#include "base/error.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels {
namespace {

int64_t rowOf(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    fail("index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

struct Entry {
  int64_t row;  ///< -1 while it is free
  int64_t place;
};

/// Fibonacci hashing with linear probing, in a table whose size is a power of two.
Entry& entryFor(std::span<Entry> entries, int64_t row) {
  size_t at =
      static_cast<uint64_t>(row) * 0x9E3779B97F4A7C15 >> std::countl_zero(entries.size() - 1);
  while (entries[at].row != row && entries[at].row >= 0) at = (at + 1) & (entries.size() - 1);
  return entries[at];
}

}  // namespace

Kernel places(int64_t count, int64_t length, int64_t size) {
  const size_t capacity = std::bit_ceil(static_cast<size_t>(2 * length + 2));
  const auto run = [=](const Call& call) {
    const std::span entries(reinterpret_cast<Entry*>(call.scratch), capacity);
    std::ranges::fill(entries, Entry{-1, length});
    for (int64_t i = 0; i < length; ++i) {
      const int64_t row = rowOf(call.in<int64_t>(1)[i], size);
      entryFor(entries, row) = {row, i};
    }
    for (int64_t i = 0; i < count; ++i)
      call.out<int64_t>(0)[i] = entryFor(entries, rowOf(call.in<int64_t>(0)[i], size)).place;
  };
  return {run, capacity * sizeof(Entry)};
}

// Each thread has a stretch of the table, so the copies of a repeated row keep their order.
Kernel putRows(int64_t count, int64_t size, int64_t rowBytes) {
  return {[=](const Call& call) {
    const std::span indices(call.in<int64_t>(1), count);
    for (const int64_t index : indices) rowOf(index, size);
    if (call.outputs[0] != call.inputs[0])
      std::memcpy(call.outputs[0], call.inputs[0], size * rowBytes);
    const int64_t shares =
        std::clamp<int64_t>(count * rowBytes / (16 * kTaskElements), 1, call.pool.size());
    const int64_t length = ceilDiv(size, shares);
    call.pool.run(shares, [&](int64_t share, int) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = rowOf(indices[i], size);
        if (row < share * length || row >= (share + 1) * length) continue;
        std::memcpy(call.out<std::byte>(0) + row * rowBytes, call.in<std::byte>(2) + i * rowBytes,
                    rowBytes);
      }
    });
  }};
}

}  // namespace regrad::kernels
