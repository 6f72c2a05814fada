// A task packs the keys and values of one head, and takes a block of queries at a time through both
// products, so that the scores never leave the cache. Keys that the mask hides from the end of all
// rows of a block are left out, which halves the work under a causal mask. Dropout draws its
// numbers a row at a time, and again for the gradient.
#include "kernels/attention.hpp"

#include <algorithm>

#include "kernels/gemm/blocking.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/pairs.hpp"
#include "kernels/random.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/attention_rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace scores;
using namespace gemm;

struct Head {
  const Call& call;
  int worker;
  int64_t sample, head;
  Lookahead* ahead;

  template <class T>
  T* operator[](const Region<T>& region) const {
    return region.in(call, worker);
  }
};

template <class T>
class AttentionPlan {
 public:
  AttentionPlan(AttentionShape shape, bool backward, int threads)
      : s_(std::move(shape)),
        backward_(backward),
        paired_(s_.bfloat16 && s_.queries > kFewQueries),
        stride_(staggered<T>(s_.keys)),
        blocks_(Split::atMost(kBlockQueries, s_.queries, tile_.rows)),
        shares_(Split::into(backward ? 1 : ceilDiv(int64_t{2} * threads, s_.batch * s_.heads),
                            blocks_.count())),
        along_(evenSteps(std::max({s_.keys, s_.width, s_.valueWidth}), 1)),
        down_(evenSteps(blocks_.largest(), stride_)) {
    const int64_t keys = roundUp(s_.keys, tile_.columns),
                  widest = std::max(s_.width, s_.valueWidth);
    // A causal mask leaves half of the products.
    tilesEach_ = (backward ? 5 : 2) * tile_.countIn(s_.queries, s_.keys) / 2 / shares_.count();
    keysAcross_ = scratch_.reserve(keys * s_.width, threads);
    rows_ = scratch_.reserve(s_.keys * padded(widest), threads);
    scores_ = scratch_.reserve(blocks_.largest() * stride_, threads);
    if (s_.draws) numbers_ = scratch_.reserve(padded(s_.keys) + kDrawnTogether, threads);
    if (s_.cuts > 0) mask_ = scratch_.reserve(padded(s_.keys), threads);
    if (paired_) pairs_ = scratch_.reserve(blocks_.largest() * std::max(stride_, widest), threads);
    if (!backward) return;
    valuesAcross_ = scratch_.reserve(keys * s_.valueWidth, threads);
    gradients_ = scratch_.reserve(blocks_.largest() * stride_, threads);
    block_ = scratch_.reserve(blocks_.largest() * padded(widest), threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    call.pool.run(s_.batch * s_.heads * shares_.count(), [&](int64_t task, int worker) {
      const int64_t head = task / shares_.count();
      Lookahead ahead(tilesEach_);
      const Head at{call, worker, head / s_.heads, head % s_.heads, &ahead};
      // A head's rows lie far apart, where the processor does not foresee them.
      if (head + 1 < s_.batch * s_.heads && (task + 1) % shares_.count() == 0)
        fetch({call, worker, (head + 1) / s_.heads, (head + 1) % s_.heads, &ahead});
      if (backward_) return back(at);
      s_.queries <= kFewQueries ? forthUnpacked(at) : forth(at, shares_[task % shares_.count()]);
    });
  }

 private:
  static constexpr int64_t kBlockQueries = 48;
  /// These do not repay packing the keys. They are one block, and so one share.
  static constexpr int64_t kFewQueries = 3;

  int64_t padded(int64_t width) const { return roundUp(width, tile_.lanes); }

  Matrix<T> input(const Head& at, size_t i, int64_t length, int64_t width) const {
    const Ints& strides = s_.strides[i];
    const int64_t head = i == 1 || i == 2 ? at.head / s_.group : at.head;
    return {at.call.in<T>(i) + at.sample * strides[0] + head * strides[2],
            length,
            width,
            {strides[1], 1}};
  }

  Rows<T> output(const Head& at, size_t i, int64_t length, int64_t width) const {
    return {at.call.out<T>(i) + (at.sample * length * s_.heads + at.head) * width,
            s_.heads * width};
  }

  void fetch(const Head& at) const {
    const auto result = [&](size_t i, int64_t length, int64_t width) {
      const Rows<T> rows = output(at, i, length, width);
      at.ahead->add(Matrix<T>{rows.data, length, width, {rows.stride, 1}});
    };
    at.ahead->add(input(at, 1, s_.keys, s_.width));
    at.ahead->add(input(at, 2, s_.keys, s_.valueWidth));
    at.ahead->add(input(at, 0, s_.queries, s_.width));
    if (!backward_) return result(0, s_.queries, s_.valueWidth);
    result(1, s_.keys, s_.width);
    result(2, s_.keys, s_.valueWidth);
    at.ahead->add(input(at, 4, s_.queries, s_.valueWidth));
    result(0, s_.queries, s_.width);
  }

  /// Where `a` has adjacent rows and not columns, it is the transpose of a block's scores.
  void multiply(const Head& at, Matrix<T> a, const Panels<T>& b, int64_t columns, Rows<T> c,
                bool accumulate = false) const {
    const bool isTransposed = a.strides.column != 1;
    if constexpr (!kIsDouble<T>) {
      if (paired_) {
        const int64_t depth = ceilDiv(a.columns, 2);
        pairColumns(a, at[pairs_], isTransposed ? stride_ : depth);
        a = {at[pairs_], a.rows, depth, isTransposed ? a.strides : Strides{depth, 1}};
      }
    }
    gemm::multiply<T>({.rows = a.rows,
                       .columns = columns,
                       .depth = a.columns,
                       .a = {a.data, a.strides.row},
                       .steps = (isTransposed ? down_ : along_).data(),
                       .b = b,
                       .c = c,
                       .accumulate = accumulate,
                       .ahead = at.ahead,
                       .terms = paired_ ? Terms::pairs : Terms::floats});
  }

  /// As the right operand of a product, transposed or as it is.
  Panels<T> across(const Matrix<T>& matrix, T* to) const {
    const Panels<T> panels{to, tile_.columns,
                           ceilDiv(matrix.columns, paired_ ? 2 : 1) * tile_.columns};
    if (!paired_) {
      packPanels(matrix.transposed(), to, panels.panelStride);
    } else if constexpr (!kIsDouble<T>) {
      packPairedPanels(matrix.transposed(), to, panels.panelStride);
    }
    return panels;
  }
  Panels<T> asItIs(const Matrix<T>& matrix, T* to) const {
    const int64_t width = padded(matrix.columns);
    if (width > matrix.columns) std::fill_n(to, matrix.rows * width, T{0});
    if (!paired_) {
      copyMatrix(matrix, to, width);
    } else if constexpr (!kIsDouble<T>) {
      for (int64_t i = 0; i < matrix.rows; i += 2) {
        const T* row = matrix.data + i * matrix.strides.row;
        pairAcross(row, i + 1 < matrix.rows ? row + matrix.strides.row : nullptr,
                   to + i / 2 * width, matrix.columns);
      }
    }
    return {to, width, tile_.columns};
  }

  Matrix<T> scoresAt(const T* scores, int64_t queries, int64_t keys) const {
    return {scores, queries, keys, {stride_, 1}};
  }

  const T* maskRow(const Head& at, int64_t row) const {
    const Ints& strides = s_.strides[3];
    return at.call.in<T>(3) + at.sample * strides[0] + at.head * strides[1] + row * strides[2];
  }

  /// Calls visit(keys, row) for each run of the first `keys` that takes its mask from one row.
  template <class Visit>
  void forEachRun(const Head& at, int64_t query, int64_t keys, Visit visit) const {
    if (s_.cuts == 0) return visit(Range{0, keys}, maskRow(at, query));
    const Ints& strides = s_.cutStrides;
    const int64_t* cuts = at.call.in<int64_t>(keyInput() + (s_.draws ? 3 : 0)) +
                          at.sample * strides[0] + at.head * strides[1] + query * strides[2];
    for (int64_t begin = 0; begin < keys;) {
      int64_t row = 0, end = keys;
      for (int64_t i = 0; i < s_.cuts; ++i) {
        if (begin >= cuts[i * strides[3]]) continue;
        row |= int64_t{1} << i;
        end = std::min(end, cuts[i * strides[3]]);
      }
      visit(Range{begin, end - begin}, maskRow(at, row));
      begin = end;
    }
  }

  /// The mask of a query's first `keys`, which holds until the next call.
  const T* maskOf(const Head& at, int64_t query, int64_t keys) const {
    if (s_.cuts == 0) return maskRow(at, query);
    forEachRun(at, query, keys, [&](Range run, const T* row) {
      std::copy_n(row + run.begin, run.size, at[mask_] + run.begin);
    });
    return at[mask_];
  }

  bool isBlind(const Head& at, int64_t query) const {
    const int64_t keys = s_.strides[3][3] == 0 ? 1 : s_.keys;
    const T* mask = maskOf(at, query, keys);
    return std::count(mask, mask + keys, -kInfinity) == keys;
  }

  /// The keys that a query needs: up to the last that is open, or all if none is.
  int64_t keysNeeded(const Head& at, int64_t query) const {
    int64_t reach = s_.keys;
    forEachRun(at, query, s_.keys, [&](Range run, const T* row) {
      if (const int64_t open = reachOf(row + run.begin, run.size)) reach = run.begin + open;
    });
    return reach;
  }

  /// The key, the ratio and the factor of dropout follow the others, and any cuts follow those.
  size_t keyInput() const { return backward_ ? 5 : 4; }
  T ratioOf(const Head& at) const { return *at.call.in<T>(keyInput() + 1); }
  T factorOf(const Head& at) const { return *at.call.in<T>(keyInput() + 2); }

  /// A Dropout that the feed switches off has a ratio of 0 and a factor of 1.
  bool drops(const Head& at) const { return s_.draws && (ratioOf(at) != 0 || factorOf(at) != 1); }

  /// Draws for the first `keys` of a row, in whole vectors. The result holds until the next draw.
  Dropout dropoutOf(const Head& at, int64_t query, int64_t keys) const
    requires(!kIsDouble<T>)
  {
    const Ints& strides = s_.draws->strides;
    const int64_t position = at.sample * strides[0] + at.head * strides[1] + query * strides[2];
    const int64_t early = position % kDrawnTogether;
    drawUniform(at.call.in<int64_t>(keyInput()), s_.draws->stream, position - early,
                early + padded(keys), at[numbers_]);
    return {at[numbers_] + early, ratioOf(at), factorOf(at)};
  }

  void dropWeights(const Head& at, Range queries, int64_t keys) const {
    if constexpr (!kIsDouble<T>) {
      for (int64_t i = 0; i < queries.size && drops(at); ++i)
        dropFrom(at[scores_] + i * stride_, padded(keys), dropoutOf(at, queries.begin + i, keys));
    }
  }

  /// From the gradient of a row's weights, that of its products.
  void softenBack(const Head& at, int64_t query, int64_t keys, T* e, T* gradient, T inverse) const {
    const auto scale = static_cast<T>(s_.scale);
    if constexpr (!kIsDouble<T>) {
      if (drops(at))
        return softmaxBack(e, gradient, padded(keys), inverse, scale, dropoutOf(at, query, keys));
    }
    softmaxBack(e, gradient, padded(keys), inverse, scale, NoDropout());
  }

  /// Turns the products of a block into weights that lack their divisors, and gives the inverses of
  /// those. Each pass takes all rows, since a short row alone would wait for its own sums.
  void soften(const Head& at, Range queries, int64_t keys, T* inverses) const {
    T* const rows = at[scores_];
    const int64_t stride = stride_, width = roundUp(keys, kLanesOf<T>);
    const T scale = static_cast<T>(s_.scale);
    const bool uniform = s_.strides[3][3] == 0;
    std::array<T, kBlockQueries> greatest;
    for (int64_t i = 0; i < queries.size; ++i) {
      const T* mask = maskOf(at, queries.begin + i, keys);
      T* row = rows + i * stride;
      greatest[i] = uniform ? score(row, keys, scale, [all = *mask](auto) { return splat<T>(all); })
                            : score(row, keys, scale, [=](auto part) { return part.load(mask); });
    }
    for (int64_t i = 0; i < queries.size; ++i) {
      inverses[i] = exponentiate(rows + i * stride, width, greatest[i]);
    }
    for (int64_t i = 0; i < queries.size; ++i) {
      const bool isVoid = std::isnan(inverses[i]) &&
                          (s_.voidsNan || (s_.voidsMasked && isBlind(at, queries.begin + i)));
      if (isVoid) std::fill_n(rows + i * stride, width, T{0});
      inverses[i] = isVoid ? 0 : 1 / inverses[i];
    }
  }

  /// Fills the scores of a block as `soften` does, and returns how many keys it covers.
  int64_t weigh(const Head& at, const Matrix<T>& q, Range queries, const Panels<T>& keys,
                T* inverses) const {
    const bool uniform = s_.strides[3][3] == 0;
    int64_t reach = uniform ? s_.keys : 0;
    for (int64_t i = queries.end(); i-- > queries.begin && reach < s_.keys;) {
      reach = std::max(reach, keysNeeded(at, i));
    }
    multiply(at, q.part(queries, {0, q.columns}), keys, padded(reach), {at[scores_], stride_});
    soften(at, queries, reach, inverses);
    return reach;
  }

  void forth(const Head& at, Range share) const {
    const Matrix<T> q = input(at, 0, s_.queries, s_.width);
    const Panels<T> keys = across(input(at, 1, s_.keys, s_.width), at[keysAcross_]);
    const Panels<T> values = asItIs(input(at, 2, s_.keys, s_.valueWidth), at[rows_]);
    const Rows<T> y = output(at, 0, s_.queries, s_.valueWidth);
    std::array<T, kBlockQueries> inverses;
    for (int64_t block = share.begin; block < share.end(); ++block) {
      const Range queries = blocks_[block];
      const int64_t reach = weigh(at, q, queries, keys, inverses.data());
      dropWeights(at, queries, reach);
      multiply(at, scoresAt(at[scores_], queries.size, reach), values, s_.valueWidth,
               {y[queries.begin], y.stride});
      for (int64_t i = 0; i < queries.size; ++i) {
        scaleRow(y[queries.begin + i], y[queries.begin + i], s_.valueWidth, inverses[i]);
      }
    }
  }

  void forthUnpacked(const Head& at) const {
    const Matrix<T> q = input(at, 0, s_.queries, s_.width), k = input(at, 1, s_.keys, s_.width);
    const Matrix<T> v = input(at, 2, s_.keys, s_.valueWidth);
    const Rows<T> y = output(at, 0, s_.queries, s_.valueWidth);
    std::array<T, kFewQueries> inverses;
    for (int64_t i = 0; i < s_.queries; ++i) {
      T* scores = at[scores_] + i * stride_;
      const Panels<T> query{q.data + i * q.strides.row, 1, 0};
      multiplyNarrow<T>({s_.keys, 1, 1, {k.data, k.strides.row}, along_.data(), query, {scores, 1}},
                        s_.width);
    }
    soften(at, {0, s_.queries}, s_.keys, inverses.data());
    dropWeights(at, {0, s_.queries}, s_.keys);
    const Panels<T> values = s_.valueWidth == padded(s_.valueWidth)
                                 ? Panels<T>{v.data, v.strides.row, tile_.columns}
                                 : asItIs(v, at[rows_]);
    multiply(at, scoresAt(at[scores_], s_.queries, s_.keys), values, s_.valueWidth, y);
    for (int64_t i = 0; i < s_.queries; ++i) scaleRow(y[i], y[i], s_.valueWidth, inverses[i]);
  }

  void back(const Head& at) const {
    const Matrix<T> q = input(at, 0, s_.queries, s_.width), k = input(at, 1, s_.keys, s_.width);
    const Matrix<T> dy = input(at, 4, s_.queries, s_.valueWidth);
    const Panels<T> keysAcross = across(k, at[keysAcross_]), keys = asItIs(k, at[rows_]);
    const Panels<T> values = across(input(at, 2, s_.keys, s_.valueWidth), at[valuesAcross_]);
    const Rows<T> dq = output(at, 0, s_.queries, s_.width), dk = output(at, 1, s_.keys, s_.width);
    const Rows<T> dv = output(at, 2, s_.keys, s_.valueWidth);
    for (int64_t key = 0; key < s_.keys; ++key) {
      std::fill_n(dk[key], s_.width, T{0});
      std::fill_n(dv[key], s_.valueWidth, T{0});
    }
    T *weights = at[scores_], *ds = at[gradients_];
    std::array<T, kBlockQueries> inverses;
    for (int64_t block = 0; block < blocks_.count(); ++block) {
      const Range queries = blocks_[block];
      const int64_t reach = weigh(at, q, queries, keysAcross, inverses.data());
      const Matrix<T> ownDy = dy.part(queries, {0, dy.columns});
      multiply(at, ownDy, values, padded(reach), {ds, stride_});
      for (int64_t i = 0; i < queries.size; ++i) {
        softenBack(at, queries.begin + i, reach, weights + i * stride_, ds + i * stride_,
                   inverses[i]);
      }
      const Matrix<T> gradients = scoresAt(ds, queries.size, reach);
      if (s_.wanted[2]) {
        multiply(at, scoresAt(weights, queries.size, reach).transposed(), asItIs(ownDy, at[block_]),
                 s_.valueWidth, dv, true);
      }
      if (s_.wanted[0]) multiply(at, gradients, keys, s_.width, {dq[queries.begin], dq.stride});
      if (s_.wanted[1]) {
        multiply(at, gradients.transposed(), asItIs(q.part(queries, {0, q.columns}), at[block_]),
                 s_.width, dk, true);
      }
    }
  }

  TileShape tile_ = tileShape<T>();
  AttentionShape s_;
  bool backward_;
  bool paired_;     ///< whether the products are in bfloat16 (see gemm/pairs.hpp)
  int64_t stride_;  ///< between the rows of a block's scores
  Split blocks_;    ///< of the queries
  Split shares_;    ///< of a head's blocks, among tasks
  Ints along_, down_;
  int64_t tilesEach_ = 0;  ///< at least, in a task
  ScratchLayout<T> scratch_;
  Region<T> keysAcross_, valuesAcross_, rows_, scores_, gradients_, block_, numbers_, mask_, pairs_;
};

template <class T>
Kernel attentionKernel(const AttentionShape& shape, bool backward, int threads) {
  return kernelOf(AttentionPlan<T>(shape, backward, threads));
}

REGRAD_INSTANTIATE(attentionKernel);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(attentionKernel);

Kernel attention(const AttentionShape& shape, int threads) {
  return REGRAD_FOR(shape.dtype, attentionKernel)(shape, false, threads);
}

Kernel attentionGrad(const AttentionShape& shape, int threads) {
  return REGRAD_FOR(shape.dtype, attentionKernel)(shape, true, threads);
}

}  // namespace regrad::kernels
#endif
