// An element's rank and its position make one integer, so a comparison is one instruction.
#include "kernels/sorting.hpp"

#include <bit>
#include <cmath>
#include <span>

#include "base/memory.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels {
namespace {

constexpr uint32_t kSign = 0x80000000;

uint32_t rankOf(int32_t x) { return static_cast<uint32_t>(x) ^ kSign; }

uint32_t rankOf(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? UINT32_MAX : bits >= kSign ? -bits : bits + kSign;
}

void sortFirst(std::span<uint64_t> keys, int64_t kept) {
  const auto end = keys.begin() + kept;
  // A small heap turns most elements away with one comparison.
  if (kept * 16 <= std::ssize(keys)) return std::partial_sort(keys.begin(), end, keys.end());
  std::nth_element(keys.begin(), end, keys.end());
  std::sort(keys.begin(), end);
}

template <class T>
Kernel sorting(const Lines& lines, int64_t kept, bool descending, int threads) {
  const int64_t count = lines.outer * lines.inner, each = itemsPerTask(8 * lines.count);
  const uint32_t flip = descending ? UINT32_MAX : 0;
  const size_t room = spacedOut(lines.count * sizeof(uint64_t));
  const auto run = [=](const Call& call) {
    call.pool.run(ceilDiv(count, each), [&](int64_t task, int worker) {
      const std::span keys(reinterpret_cast<uint64_t*>(call.scratch + worker * room), lines.count);
      for (int64_t line = task * each; line < std::min(count, (task + 1) * each); ++line) {
        const int64_t outer = line / lines.inner * lines.inner, column = line % lines.inner;
        const T* x = call.in<T>(0) + outer * lines.count + column;
        for (int64_t i = 0; i < lines.count; ++i)
          keys[i] = uint64_t{rankOf(x[i * lines.inner]) ^ flip} << 32 | i;
        sortFirst(keys, kept);
        int64_t* positions = call.out<int64_t>(0) + outer * kept + column;
        for (int64_t i = 0; i < kept; ++i) positions[i * lines.inner] = keys[i] & UINT32_MAX;
      }
    });
  };
  return {run, (count > each ? threads : 1) * room};
}

}  // namespace

Kernel argSort(const Lines& lines, int64_t kept, bool descending, int threads) {
  return lines.dtype == DType::float32 ? sorting<float>(lines, kept, descending, threads)
                                       : sorting<int32_t>(lines, kept, descending, threads);
}

}  // namespace regrad::kernels
