// Two ways to lay rows into vectors, for kernels that are written once for both. A number that
// belongs to a whole row is a vector too.

// Highway's per-target include guard.
#if defined(REGRAD_KERNELS_ROW_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REGRAD_KERNELS_ROW_LANES_INL
#undef REGRAD_KERNELS_ROW_LANES_INL
#else
#define REGRAD_KERNELS_ROW_LANES_INL
#endif

#include "kernels/gemm/pack.hpp"
#include "kernels/rows.hpp"
#include "kernels/tasks.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE::vec {

/// One row, whose elements lie along the lanes.
template <class T>
struct LongRow {
  int64_t length, row;

  HWY_INLINE void each(auto visit) const { forEachVector<T>(0, length, visit); }
  HWY_INLINE Vec<T> sum(auto term) const { return splat<T>(sumOver<T>(length, term)); }
  HWY_INLINE Vec<T> max(const T* x) const { return splat<T>(maxOf(x, length)); }

  // For arrays with one element for each row.
  HWY_INLINE Vec<T> load(const T* array) const { return splat<T>(array[row]); }
  HWY_INLINE void store(Vec<T> v, T* array) const { array[row] = hn::GetLane(v); }

  // For the element that each row's label names.
  HWY_INLINE Vec<T> pick(const T* x, const int64_t* labels) const {
    return splat<T>(x[labels[row]]);
  }
  HWY_INLINE void put(Vec<T> v, T* x, const int64_t* labels) const {
    x[labels[row]] = hn::GetLane(v);
  }
};

/// Short rows are transposed, so many at a time. Each then has a lane, and no sum crosses lanes.
constexpr int64_t kTurnedRows = 64;
template <class T>
constexpr int64_t kLongestShortRow = std::min<int64_t>(4 * kLanesOf<T>, 32);

template <class T>
struct ShortRows {
  int64_t length;
  Partial<T> rows;

  HWY_INLINE void each(auto visit) const {
    for (int64_t i = 0; i < length; ++i) visit(Whole<T>{i * kTurnedRows});
  }
  HWY_INLINE Vec<T> sum(auto term) const {
    Vec<T> total = zeros<T>();
    each([&](auto part) { total += term(part); });
    return total;
  }
  HWY_INLINE Vec<T> max(const T* x) const {
    Vec<T> greatest = splat<T>(-kInfinity);
    each([&](auto part) { greatest = hn::Max(greatest, part.load(x)); });
    return greatest;
  }

  HWY_INLINE Vec<T> load(const T* array) const { return rows.load(array); }
  HWY_INLINE void store(Vec<T> v, T* array) const { rows.store(v, array); }

  HWY_INLINE Vec<T> pick(const T* x, const int64_t* labels) const {
    std::array<T, kLanesOf<T>> lanes{};
    for (int64_t i = 0; i < rows.count; ++i) lanes[i] = x[labels[rows.at + i] * kTurnedRows + i];
    return Whole<T>{0}.load(lanes.data());
  }
  HWY_INLINE void put(Vec<T> v, T* x, const int64_t* labels) const {
    std::array<T, kLanesOf<T>> lanes;
    Whole<T>{0}.store(v, lanes.data());
    for (int64_t i = 0; i < rows.count; ++i) x[labels[rows.at + i] * kTurnedRows + i] = lanes[i];
  }
};

/// Which operands of a kernel are matrices: one or two inputs, and perhaps the result.
struct Matrices {
  size_t first = 0, second = first;
  bool result = true;
};

template <class T, class Work>
HWY_FLATTEN void onShortRows(const Call& call, Matrices matrices, int64_t length, int64_t begin,
                             int64_t count, const Work& work) {
  using Turned = std::array<T, kTurnedRows * kLongestShortRow<T>>;
  alignas(Vec<T>) Turned first, second, result;
  const auto turn = [&](size_t input, Turned& to) {
    if (count < kTurnedRows) std::fill_n(to.data(), length * kTurnedRows, T{0});
    gemm::copyMatrix<T>({call.in<T>(input) + begin * length, length, count, {1, length}}, to.data(),
                        kTurnedRows);
  };
  turn(matrices.first, first);
  if (matrices.second != matrices.first) turn(matrices.second, second);
  for (int64_t i = 0; i < count; i += kLanesOf<T>) {
    work(call, ShortRows<T>{length, {begin + i, std::min(kLanesOf<T>, count - i)}}, &first[i],
         &second[i], &result[i]);
  }
  if (!matrices.result) return;
  gemm::copyMatrix<T>({result.data(), count, length, {1, kTurnedRows}},
                      call.out<T>(0) + begin * length, length);
}

/// A kernel that calls work(call, rows, first, second, result) with a LongRow or with ShortRows,
/// and with where they start in each of the matrices.
template <class T, class Work>
Kernel forEachRow(Rows rows, Matrices matrices, Work work) {
  const int64_t length = rows.length, count = length == 0 ? 0 : rows.count;
  if (length <= kLongestShortRow<T>) {
    return {[=](const Call& call) {
      const auto onBlocks = [&](int64_t block, int64_t end) {
        for (int64_t row = block * kTurnedRows; row < end * kTurnedRows; row += kTurnedRows)
          onShortRows<T>(call, matrices, length, row, std::min(kTurnedRows, count - row), work);
      };
      forRanges(call.pool, ceilDiv(count, kTurnedRows), 2 * kTurnedRows * length, onBlocks);
    }};
  }
  return {[=](const Call& call) {
    forRanges(call.pool, count, length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = row * length;
        work(call, LongRow<T>{length, row}, call.in<T>(matrices.first) + at,
             call.in<T>(matrices.second) + at, matrices.result ? call.out<T>(0) + at : nullptr);
      }
    });
  }};
}

}  // namespace regrad::kernels::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
