#include <atomic>

#include "base/error.hpp"
#include "base/forced_paths.hpp"
#include "kernels/movement.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/indexing.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void addRow(const T* from, T* to, int64_t count) {
  vec::forEachVector<T>(0, count,
                        [=](auto part) { part.store(part.load(to) + part.load(from), to); });
}

REGRAD_INSTANTIATE(addRow);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {
namespace {

REGRAD_EXPORT(addRow);

/// Whether each element has an index of its own. If not, an index names a whole row of `inner`.
bool byElement(const Indexing& shape) { return shape.indexHasInner && shape.inner != 1; }

int64_t wrapped(int64_t index, int64_t size) { return index < 0 ? index + size : index; }
bool within(int64_t row, int64_t size) {
  return static_cast<uint64_t>(row) < static_cast<uint64_t>(size);
}

/// The indices for one position of the outer axis.
template <class Int>
const Int* indicesOf(const Indexing& shape, const Call& call, int64_t slab) {
  const int64_t each = shape.count * (shape.indexHasInner ? shape.inner : 1);
  return call.in<Int>(1) + (shape.indexHasOuter ? slab * each : 0);
}

template <class Int>
void checkIndices(const Indexing& shape, const Call& call) {
  const int64_t count = (shape.indexHasOuter ? shape.outer : 1) * shape.count *
                        (shape.indexHasInner ? shape.inner : 1);
  for (const int64_t index : std::span(call.in<Int>(1), count)) {
    if (!within(wrapped(index, shape.size), shape.size)) {
      fail("index {} is out of range for an axis of size {}", index, shape.size);
    }
  }
}

/// Gathers rows [begin, end) of out[outer * count, inner]. It returns false at a bad index.
template <class Int, class T>
bool gatherRange(const Indexing shape, const Call& call, int64_t begin, int64_t end) {
  const int64_t inner = shape.inner;
  T* out = call.out<T>(0) + begin * inner;
  for (int64_t slab = begin / shape.count; slab * shape.count < end; ++slab) {
    const T* table = call.in<T>(0) + slab * shape.size * inner;
    const Int* indices = indicesOf<Int>(shape, call, slab);
    const int64_t last = std::min(shape.count, end - slab * shape.count);
    for (int64_t i = std::max<int64_t>(begin - slab * shape.count, 0); i < last; ++i) {
      if (shape.indexHasInner || inner == 1) {
        for (int64_t column = 0; column < inner; ++column) {
          const int64_t row = wrapped(indices[i * inner + column], shape.size);
          if (!within(row, shape.size)) return false;
          out[column] = table[row * inner + column];
        }
      } else {
        const int64_t row = wrapped(indices[i], shape.size);
        if (!within(row, shape.size)) return false;
        std::copy_n(table + row * inner, inner, out);
      }
      out += inner;
    }
  }
  return true;
}

template <class Int, class T>
Kernel gatherOf(const Indexing& shape) {
  return {[shape](const Call& call) {
    std::atomic<bool> valid = true;
    forRanges(call.pool, shape.outer * shape.count, shape.inner, [&](int64_t begin, int64_t end) {
      if (!gatherRange<Int, T>(shape, call, begin, end)) valid = false;
    });
    if (!valid) checkIndices<Int>(shape, call);
  }};
}

template <class Int>
Kernel gatherBy(const Indexing& shape, int64_t elementBytes) {
  switch (elementBytes) {
    case 1: return gatherOf<Int, uint8_t>(shape);
    case 2: return gatherOf<Int, uint16_t>(shape);
    case 4: return gatherOf<Int, uint32_t>(shape);
    case 8: return gatherOf<Int, uint64_t>(shape);
    default: fail("cannot gather elements of {} bytes", elementBytes);
  }
}

/// Each slab of the result is cut into shares, by rows or by columns, and one task adds all the
/// updates of a share in their order. So the sums do not depend on the number of shares.
template <class Int, class T>
class Scatter {
 public:
  Scatter(const Indexing& shape, bool fromZeros)
      : shape_(shape),
        fromZeros_(fromZeros),
        shareElements_(isForced(Path::threads) ? 1 : kTaskElements) {}

  void operator()(const Call& call) const {
    if (shape_.outer == 0) return;
    // Every share reads all the indices of its slab, so there are no more than the threads need.
    const int64_t slabElements = (shape_.size + shape_.count) * shape_.inner;
    const int64_t shares = std::clamp<int64_t>(slabElements / shareElements_, 1,
                                               ceilDiv(call.pool.size(), shape_.outer));
    const int64_t extent = byElement(shape_) ? shape_.inner : shape_.size;
    const int64_t length = roundUp(ceilDiv(extent, shares), kLineElements);
    std::atomic<bool> valid = true;
    forRanges(call.pool, shape_.outer * shares, slabElements / shares,
              [&](int64_t begin, int64_t end) {
                for (int64_t share = begin; share < end; ++share) {
                  const int64_t first = std::min(extent, share % shares * length);
                  const int64_t last = std::min(extent, first + length);
                  const Slab slab = slabAt(call, share / shares);
                  if (!(byElement(shape_) ? addToColumns(slab, first, last)
                                          : addToRows(slab, first, last))) {
                    valid = false;
                  }
                }
              });
    if (!valid) checkIndices<Int>(shape_, call);
  }

 private:
  static constexpr int64_t kLineElements = 16;  // shares do not split a cache line
  static constexpr int64_t kAheadElements = 1024;

  struct Slab {
    const T* table;  // null for zeros
    const Int* indices;
    const T* updates;
    T* out;
  };

  Slab slabAt(const Call& call, int64_t slab) const {
    const int64_t at = slab * shape_.size * shape_.inner;
    return {fromZeros_ ? nullptr : call.in<T>(0) + at, indicesOf<Int>(shape_, call, slab),
            call.in<T>(2) + slab * shape_.count * shape_.inner, call.out<T>(0) + at};
  }

  static void initialize(const Slab& slab, int64_t at, int64_t count) {
    if (slab.table == nullptr) {
      std::fill_n(slab.out + at, count, T{0});
    } else if (slab.table != slab.out) {
      std::copy_n(slab.table + at, count, slab.out + at);
    }
  }

  bool addToRows(const Slab& slab, int64_t first, int64_t last) const {
    const int64_t inner = shape_.inner;
    const auto addRow = REGRAD_DISPATCH(T, addRow);
    initialize(slab, first * inner, (last - first) * inner);
    for (int64_t i = 0; i < shape_.count; ++i) {
      const int64_t row = wrapped(slab.indices[i], shape_.size);
      if (!within(row, shape_.size)) return false;
      if (row < first || row >= last) continue;
      if (inner == 1) {
        slab.out[row] += slab.updates[i];
      } else {
        addRow(slab.updates + i * inner, slab.out + row * inner, inner);
      }
    }
    return true;
  }

  /// Rows are initialized only as the indices reach them. Where those rise, as a pool's do, the
  /// updates then find their rows in cache.
  bool addToColumns(const Slab slab, int64_t first, int64_t last) const {
    if (first == last) return true;
    const int64_t inner = shape_.inner;
    int64_t ready = 0;
    const auto prepareUpTo = [&](int64_t end) {
      if (last - first == inner) {
        initialize(slab, ready * inner, (end - ready) * inner);
      } else {
        for (int64_t row = ready; row < end; ++row) {
          initialize(slab, row * inner + first, last - first);
        }
      }
      ready = end;
    };
    for (int64_t i = 0; i < shape_.count; ++i) {
      const Int* indices = slab.indices + i * inner;
      const T* updates = slab.updates + i * inner;
      for (int64_t column = first; column < last; ++column) {
        int64_t row = indices[column];
        if (!within(row, ready)) [[unlikely]] {
          row = wrapped(row, shape_.size);
          if (!within(row, shape_.size)) return false;
          if (row >= ready)
            prepareUpTo(std::min(shape_.size, row + ceilDiv(kAheadElements, inner)));
        }
        slab.out[row * inner + column] += updates[column];
      }
    }
    prepareUpTo(shape_.size);
    return true;
  }

  Indexing shape_;
  bool fromZeros_;
  int64_t shareElements_;
};

}  // namespace

Kernel gather(const Indexing& indexing, int64_t elementBytes) {
  return indexing.indexType == DType::int32 ? gatherBy<int32_t>(indexing, elementBytes)
                                            : gatherBy<int64_t>(indexing, elementBytes);
}

Kernel scatterAdd(const Indexing& indexing, bool fromZeros, DType dtype) {
  return withReal(dtype, [&]<class T>(T) -> Kernel {
    if (indexing.indexType == DType::int32) return {Scatter<int32_t, T>(indexing, fromZeros)};
    return {Scatter<int64_t, T>(indexing, fromZeros)};
  });
}

}  // namespace regrad::kernels
#endif
