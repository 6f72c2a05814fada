// The weights are packed once. Where they fit a core's cache, each task then takes a few samples
// through all of time, with no barrier. Otherwise the threads share out the units of every step,
// and the samples too if that leaves some idle.
#include "kernels/recurrence.hpp"

#include <algorithm>

#include "kernels/gemm/blocking.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/pairs.hpp"
#include "kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrence.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;
using namespace gemm;

/// One step's part of one sample: the arrays start at the first of `units`, and a gate is `hidden`
/// after the one before.
struct Place {
  int64_t hidden, units;
  int64_t now;      ///< the offset in an array of states
  int64_t gates;    ///< in an array of gates
  int64_t earlier;  ///< in an array of states, of the step before; negative at the first
  int64_t sample;   ///< in a single state
  int64_t unit;

  template <class T>
  const T* before(const T* states, const T* first) const {
    return earlier < 0 ? first + sample : states + earlier;
  }
};

/// `product` has the gates `stride` apart.
template <bool kLstm, class T>
void cell(const Call& call, const Place& at, const T* product, int64_t stride) {
  const int64_t size = at.hidden;
  const T* x = call.in<T>(0) + at.gates;
  const T* bias = call.in<T>(2) + at.unit;
  const T* memory = at.before(call.out<T>(kLstm ? 1 : 0), call.in<T>(kLstm ? 4 : 3));
  T *h = call.out<T>(0) + at.now, *inner = call.out<T>(1) + at.now,
    *gates = call.out<T>(2) + at.gates;
  forEachVector<T>(0, at.units, [=](auto part) {
    const auto input = [&](int g) { return part.load(x + g * size) + part.load(bias + g * size); };
    const Vec<T> first = quickSigmoid(input(0) + part.load(product));
    const Vec<T> second = quickSigmoid(input(1) + part.load(product + stride));
    if constexpr (kLstm) {
      const Vec<T> forget = quickSigmoid(input(2) + part.load(product + 2 * stride));
      const Vec<T> fresh = vec::tanh(input(3) + part.load(product + 3 * stride));
      part.store(hn::MulAdd(forget, part.load(memory), first * fresh), inner);
      part.store(forget, gates + 2 * size);
      part.store(fresh, gates + 3 * size);
    } else {
      const Vec<T> scaled = part.load(product + 2 * stride) + part.load(bias + 3 * size);
      const Vec<T> fresh = vec::tanh(hn::MulAdd(second, scaled, input(2)));
      part.store(scaled, inner);
      part.store(hn::MulAdd(first, part.load(memory) - fresh, fresh), h);
      part.store(fresh, gates + 2 * size);
    }
    part.store(first, gates);
    part.store(second, gates + size);
  });
  // In one loop with the gates, this would make a chain too long for the next vector to overlap.
  if constexpr (kLstm) {
    forEachVector<T>(0, at.units, [=](auto part) {
      part.store(part.load(gates + size) * vec::tanh(part.load(inner)), h);
    });
  }
}

/// `carried` is the gradient that came through the weights from the step after.
template <bool kLstm, class T>
void cellGrad(const Call& call, const Place& at, const T* carried, bool readsInnerGradient) {
  const int64_t size = at.hidden;
  const T *dy = call.in<T>(0) + at.now, *gates = call.in<T>(4) + at.gates,
          *inner = call.in<T>(5) + at.now;
  const T* dinner = readsInnerGradient ? call.in<T>(1) + at.now : nullptr;
  const T* memory = at.before(call.in<T>(6), call.in<T>(7));
  T *dz = call.out<T>(0) + at.gates, *direct = call.out<T>(1) + at.sample;
  T* dproduct = call.out<T>(kLstm ? 0 : 2) + at.gates;
  forEachVector<T>(0, at.units, [=](auto part) {
    const auto sigmoidSlope = [](auto y) { return hn::NegMulAdd(y, y, y); };
    const auto tanhSlope = [](auto y) { return hn::NegMulAdd(y, y, splat<T>(1)); };
    const Vec<T> first = part.load(gates), second = part.load(gates + size);
    const Vec<T> fresh = part.load(gates + (kLstm ? 3 : 2) * size);
    const Vec<T> given = dinner != nullptr ? part.load(dinner) : zeros<T>();
    Vec<T> dh = part.load(dy) + part.load(carried);
    if constexpr (kLstm) {
      const Vec<T> forget = part.load(gates + 2 * size), shown = vec::tanh(part.load(inner));
      const Vec<T> dc = hn::MulAdd(dh * second, tanhSlope(shown), part.load(direct) + given);
      part.store(dc * fresh * sigmoidSlope(first), dz);
      part.store(dh * shown * sigmoidSlope(second), dz + size);
      part.store(dc * part.load(memory) * sigmoidSlope(forget), dz + 2 * size);
      part.store(dc * first * tanhSlope(fresh), dz + 3 * size);
      part.store(dc * forget, direct);
    } else {
      dh += part.load(direct);
      const Vec<T> dfresh = dh * (splat<T>(1) - first) * tanhSlope(fresh);
      const Vec<T> dupdate = dh * (part.load(memory) - fresh) * sigmoidSlope(first);
      const Vec<T> dreset = dfresh * part.load(inner) * sigmoidSlope(second);
      for (T* to : {dz, dproduct}) {
        part.store(dupdate, to);
        part.store(dreset, to + size);
      }
      part.store(dfresh, dz + 2 * size);
      part.store(hn::MulAdd(dfresh, second, given), dproduct + 2 * size);
      part.store(dh * first, direct);
    }
  });
}

template <class T>
class RecurrencePlan {
 public:
  RecurrencePlan(const RecurrenceShape& shape, bool backward, bool readsInnerGradient, int threads)
      : s_(shape),
        backward_(backward),
        readsInnerGradient_(readsInnerGradient),
        gates_(shape.lstm ? 4 : 3),
        depth_(backward ? gates_ * s_.hidden : s_.hidden),
        elements_(shape.bfloat16 ? ceilDiv(depth_, 2) : depth_),
        products_(backward ? 1 : gates_),
        width_(roundUp(s_.hidden, tile_.columns)),
        terms_(evenSteps(kBlockDepth<T>, 1)) {
    const int64_t weights = gates_ * s_.hidden * s_.hidden;
    const int useful =
        usefulThreads(static_cast<double>(weights * std::max<int64_t>(s_.batch, 4)), threads);
    const Split byUnits = Split::into(useful, s_.hidden, tile_.columns);
    const bool isCached = products_ * elements_ * s_.hidden <= 3 * kBlockElements<T>;
    const bool bySamples = s_.batch >= (isCached ? std::min<int64_t>(threads, 2 * byUnits.count())
                                                 : 4 * tile_.rows * threads);
    units_ = bySamples ? Split::into(1, s_.hidden, tile_.columns) : byUnits;
    samples_ = Split::into((bySamples ? threads : useful) / units_.count(), s_.batch);
    if (s_.bfloat16) pairs_ = scratch_.reserve(kChunk * elements_, threads);
    sums_ = scratch_.reserve(kChunk * products_ * width_, threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }
  size_t packedBytes() const { return products_ * elements_ * width_ * sizeof(T); }
  Ints format() const { return {sizeof(T), gates_, s_.hidden, tile_.columns, elements_}; }

  /// Forward, a matrix for each gate from h to it; backward, one from all gates to h. A thread
  /// packs about the units that it will compute.
  void pack(ThreadPool& pool, const T* from, T* packed) const {
    const int64_t panels = width_ / tile_.columns, size = s_.hidden;
    pool.run(panels * products_, [&](int64_t task, int) {
      const int64_t product = task % products_, first = task / products_ * tile_.columns;
      const Matrix<T> weights =
          backward_ ? Matrix<T>{from, depth_, size, {size, 1}}
                    : Matrix<T>{from + product * size * size, size, size, {1, size}};
      const Matrix<T> panel =
          weights.part({0, depth_}, {first, std::min(tile_.columns, size - first)});
      T* to = packed + (product * width_ + first) * elements_;
      if constexpr (!kIsDouble<T>) {
        if (s_.bfloat16) return packPairedPanels(panel, to, 0);
      }
      packPanels(panel, to, 0);
    });
  }
  void pack(const Call& call) const { pack(call.pool, call.in<T>(0), call.out<T>(0)); }

  /// It takes the weights packed.
  void run(const Call& call) const {
    if (units_.count() == 1) {
      return call.pool.run(samples_.count(), [&](int64_t task, int worker) {
        for (int64_t turn = 0; turn < s_.steps; ++turn)
          step(call, worker, turn, samples_[task], units_[0]);
      });
    }
    call.pool.runRounds(s_.steps, units_.count() * samples_.count(),
                        [&](int64_t turn, int64_t task, int worker) {
                          step(call, worker, turn, samples_[task % samples_.count()],
                               units_[task / samples_.count()]);
                        });
  }

  void packAndRun(const Call& call) const {
    std::array<const void*, 8> inputs{};
    std::copy_n(call.inputs, backward_ ? 8 : s_.lstm ? 5 : 4, inputs.begin());
    T* packed = reinterpret_cast<T*>(call.scratch + scratchBytes());
    pack(call.pool, call.in<T>(weightsInput()), packed);
    inputs.at(weightsInput()) = packed;
    run({inputs.data(), call.outputs, call.scratch, call.pool});
  }

 private:
  /// The samples whose products stay in L1 until their cells are done.
  static constexpr int64_t kChunk = 24;

  size_t weightsInput() const { return backward_ ? 3 : 1; }

  void step(const Call& call, int worker, int64_t turn, Range samples, Range units) const {
    const int64_t forward = s_.reversed ? -1 : 1;
    const int64_t order = backward_ ? s_.steps - 1 - turn : turn;
    const int64_t t = s_.reversed ? s_.steps - 1 - order : order;
    const T* source =
        backward_   ? (turn == 0 ? nullptr
                                 : call.out<T>(s_.lstm ? 0 : 2) + (t + forward) * s_.batch * depth_)
        : turn == 0 ? call.in<T>(3)
                    : call.out<T>(0) + (t - forward) * s_.batch * depth_;
    T* sums = sums_.in(call, worker);
    for (int64_t first = samples.begin; first < samples.end(); first += kChunk) {
      const int64_t count = std::min(kChunk, samples.end() - first);
      if (source == nullptr) {
        std::fill_n(sums, count * width_, T{0});
      } else {
        // Other cores wrote most of it, and the product would wait for one line after another.
        for (int64_t at = 0; units_.count() > 1 && at < count * depth_; at += kLine<T>)
          __builtin_prefetch(source + first * depth_ + at);
        multiplyChunk(call, asTerms(source + first * depth_, count, pairs_.in(call, worker)), count,
                      units, t * s_.batch + first, sums);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = t * s_.batch + first + i, size = s_.hidden;
        const Place at{.hidden = size,
                       .units = units.size,
                       .now = row * size + units.begin,
                       .gates = row * gates_ * size + units.begin,
                       .earlier = order == 0 ? -1 : (row - forward * s_.batch) * size + units.begin,
                       .sample = (first + i) * size + units.begin,
                       .unit = units.begin};
        const T* product = sums + i * products_ * width_;
        if (!backward_) {
          (s_.lstm ? cell<true, T> : cell<false, T>)(call, at, product, width_);
          continue;
        }
        if (turn == 0) std::fill_n(call.out<T>(1) + at.sample, units.size, T{0});
        (s_.lstm ? cellGrad<true, T> : cellGrad<false, T>)(call, at, product, readsInnerGradient_);
      }
    }
  }

  /// So many rows as the micro-kernel reads them.
  const T* asTerms(const T* rows, int64_t count, T* pairs) const {
    if constexpr (!kIsDouble<T>) {
      if (s_.bfloat16) pairColumns({rows, count, depth_, {depth_, 1}}, pairs, elements_);
    }
    return s_.bfloat16 ? pairs : rows;
  }

  /// Meanwhile it fetches what the cells of those rows will touch.
  void multiplyChunk(const Call& call, const T* source, int64_t count, Range units, int64_t row,
                     T* sums) const {
    const Split depths = Split::atMost(kBlockDepth<T>, elements_);
    Lookahead ahead(products_ * depths.count() * tile_.countIn(count, units.size));
    const auto fetch = [&](const T* array, int64_t parts) {
      ahead.add(Matrix<T>{array + row * parts * s_.hidden + units.begin,
                          count * parts,
                          units.size,
                          {s_.hidden, 1}});
    };
    fetch(call.in<T>(backward_ ? 4 : 0), gates_);
    fetch(backward_ ? call.in<T>(0) : call.out<T>(0), 1);
    fetch(backward_ ? call.in<T>(5) : call.out<T>(1), 1);
    for (int64_t product = 0; product < products_; ++product) {
      const T* panels = call.in<T>(weightsInput()) + (product * width_ + units.begin) * elements_;
      for (int64_t i = 0; i < depths.count(); ++i) {
        multiply<T>({.rows = count,
                     .columns = roundUp(units.size, tile_.lanes),
                     .depth = depths[i].size,
                     .a = {source + depths[i].begin, elements_},
                     .steps = terms_.data(),
                     .b = {panels + depths[i].begin * tile_.columns, tile_.columns,
                           elements_ * tile_.columns},
                     .c = {sums + product * width_, products_ * width_},
                     .accumulate = i > 0,
                     .ahead = &ahead,
                     .terms = s_.bfloat16 ? Terms::pairs : Terms::floats});
      }
    }
  }

  TileShape tile_ = tileShape<T>();
  RecurrenceShape s_;
  bool backward_, readsInnerGradient_;
  int64_t gates_;
  int64_t depth_;
  int64_t elements_;          ///< that hold so many terms
  int64_t products_, width_;  ///< of the packed matrices
  Ints terms_;
  Split samples_, units_;
  ScratchLayout<T> scratch_;
  Region<T> pairs_, sums_;
};

template <class T>
Kernel recurrenceKernel(const RecurrenceShape& shape, bool backward, bool readsInnerGradient,
                        int threads) {
  const RecurrencePlan<T> plan(shape, backward, readsInnerGradient, threads);
  return {[plan](const Call& call) { plan.packAndRun(call); },
          plan.scratchBytes() + plan.packedBytes()};
}

template <class T>
Prepacked prepackedKernel(const RecurrenceShape& shape, int threads) {
  return prepackedOf("recurrence", RecurrencePlan<T>(shape, false, false, threads));
}

REGRAD_INSTANTIATE(recurrenceKernel);
REGRAD_INSTANTIATE(prepackedKernel);

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

REGRAD_EXPORT(recurrenceKernel);
REGRAD_EXPORT(prepackedKernel);

Prepacked prepackedRecurrence(const RecurrenceShape& shape, int threads) {
  return REGRAD_FOR(shape.dtype, prepackedKernel)(shape, threads);
}

Kernel recurrence(const RecurrenceShape& shape, int threads) {
  return REGRAD_FOR(shape.dtype, recurrenceKernel)(shape, false, false, threads);
}

Kernel recurrenceGrad(const RecurrenceShape& shape, bool readsInnerGradient, int threads) {
  return REGRAD_FOR(shape.dtype, recurrenceKernel)(shape, true, readsInnerGradient, threads);
}

}  // namespace regrad::kernels
#endif
