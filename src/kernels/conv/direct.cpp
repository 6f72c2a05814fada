#include <algorithm>

#include "kernels/conv/algorithms.hpp"
#include "kernels/gemm/pack.hpp"

// A convolution, or its input gradient, as a product for each band, group and phase. Its rows are
// pixels, its columns target channels, and its terms the taps times the source channels.

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

template <class T>
class DirectPlan {
 public:
  DirectPlan(const ConvShape& shape, Direction direction, int threads, const Epilogue& epilogue,
             Terms terms)
      : epilogue_(epilogue),
        terms_(terms),
        groups_(isDepthwise(shape) ? 1 : shape.groups),
        sourceChannels_(shape.inChannels / shape.groups),
        targetChannels_(shape.outChannels / groups_),
        tapStride_(sourceChannels_ * shape.outChannels),
        groupStride_(targetChannels_),
        filterStrides_{shape.outChannels, 1},
        bands_(shape, direction, limits(shape, threads)) {
    if (direction == Direction::backward && !isDepthwise(shape)) {
      std::swap(sourceChannels_, targetChannels_);
      filterStrides_ = filterStrides_.transposed();
    }
    const bool narrow = targetChannels_ <= kNarrowColumns && sourceChannels_ % kLine<T> == 0;
    form_ = isDepthwise(shape) ? Form::depthwise : narrow ? Form::narrow : Form::panels;
    width_ = form_ == Form::panels ? tileShape<T>().columns : targetChannels_;
    listTerms();

    // Few bands leave threads idle unless the channels are shared out too.
    const int useful = usefulThreads(multiplyAdds(shape), threads);
    shared_ = useful > 1;
    const int64_t depth = std::clamp<int64_t>(rows_, 1, kBlockDepth<T>);
    const int64_t fewest =
        Split::atMost(kBlockElements<T> / depth, targetChannels_, width_).count();
    const int64_t wanted = shared_ ? ceilDiv(int64_t{4} * useful, bands_.count()) : 1;
    columns_ = Split::into(std::max(fewest, wanted), targetChannels_, width_);
    copy_ = scratch_.reserve(bands_.copyElements(), threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }
  size_t packedBytes() const { return groups_ * packedGroupStride() * sizeof(T); }
  Ints format() const {
    Ints format{sizeof(T),       static_cast<int64_t>(form_), width_, groups_, rows_,
                targetChannels_, filterStrides_.row};
    format.insert(format.end(), taps_.begin(), taps_.end());
    return format;
  }

  /// For each group, a matrix whose rows are the terms of one phase after another.
  void pack(const Call& call) const {
    constexpr int64_t kTaskCopies = 16 << 10;  // a few microseconds of copying
    const Split pieces = Split::atMost(kTaskCopies / sourceChannels_, targetChannels_, width_);
    const int64_t taps = std::ssize(taps_);
    runTasks(call.pool, groups_ * taps * pieces.count(), packedBytes() > kTaskCopies * sizeof(T),
             [&](int64_t task, int) {
               const int64_t matrix = task / pieces.count();
               packTap(call, matrix / taps, matrix % taps, pieces[task % pieces.count()]);
             });
  }

  void run(const Call& call) const {
    runTasks(call.pool, bands_.count() * columns_.count(), shared_, [&](int64_t task, int worker) {
      runBand(call, task % bands_.count(), columns_[task / bands_.count()], worker);
    });
  }

 private:
  /// Which micro-kernel runs.
  enum class Form { panels, narrow, depthwise };
  /// The sum of one phase.
  struct Sum {
    int64_t firstRow;  ///< of the packed filter
    Ints steps;
  };

  static Bands::Limits limits(const ConvShape& shape, int threads) {
    // Enough pixels to repay fetching a block of the filter, and more if that leaves enough tasks.
    const int64_t pixels = shape.batch * product(shape.window.output);
    const int64_t share = pixels / (int64_t{4} * usefulThreads(multiplyAdds(shape), threads));
    return {.pixels = std::clamp<int64_t>(share, 128, 1024),
            .sourceElements = isDepthwise(shape) ? kBlockElements<T> : 2 * kBlockElements<T>};
  }

  void listTerms() {
    const int64_t stepsEach = form_ == Form::panels ? sourceChannels_ : 1;
    for (const Phase& phase : bands_.phases()) {
      Sum& terms = sums_.emplace_back(Sum{rows_, {}});
      for (const int64_t offset : phase.tapOffsets) {
        for (int64_t c = 0; c < stepsEach; ++c) terms.steps.push_back(offset + c);
      }
      taps_.insert(taps_.end(), phase.taps.begin(), phase.taps.end());
      rows_ = std::ssize(taps_) * sourceChannels_;
    }
  }

  int64_t packedGroupStride() const { return roundUp(targetChannels_, width_) * rows_; }

  void packTap(const Call& call, int64_t group, int64_t slot, Range columns) const {
    const Matrix<T> whole{call.in<T>(0) + taps_[slot] * tapStride_ + group * groupStride_,
                          sourceChannels_, targetChannels_, filterStrides_};
    const Matrix<T> tap = whole.part({0, sourceChannels_}, columns);
    T* to = call.out<T>(0) + group * packedGroupStride() + columns.begin * rows_;
    const int64_t row = slot * sourceChannels_;
    switch (form_) {
      case Form::panels: return packPanels(tap, to + row * width_, rows_ * width_);
      case Form::depthwise: return copyMatrix(tap, to + row * width_, width_);
      case Form::narrow: return copyMatrix(tap.transposed(), to + row, rows_);
    }
  }

  void runBand(const Call& call, int64_t band, Range columns, int worker) const {
    const T* source = bands_.source(band, call.in<T>(0), copy_.in(call, worker));
    const T* filter = call.in<T>(1) + columns.begin * rows_;
    const Range target = bands_.target(band);

    Lookahead ahead(tileShape<T>().countIn(target.size / targetChannels_, columns.size));
    if (band + 1 < bands_.count()) {
      const Range next = bands_.sourceRange(band + 1);
      ahead.add(call.in<T>(0) + next.begin, next.size);
    }
    const bool ends = form_ == Form::panels && epilogue_.isEnding();
    // A depthwise convolution has too few multiply-adds to hide any fetching behind.
    Block<T> block{.columns = columns.size,
                   .ahead = form_ == Form::depthwise ? nullptr : &ahead,
                   .terms = terms_};
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Phase& phase = bands_.phases()[i];
      block.rows = bands_.pixels(band, phase);
      for (int64_t group = 0; group < groups_; ++group) {
        const int64_t column = group * targetChannels_ + columns.begin;
        block.a = {source + group * sourceChannels_, 0, phase.sources.data()};
        block.c = {call.out<T>(0) + target.begin + column, 0, phase.targets.data()};
        sum(block, sums_[i], filter + group * packedGroupStride(),
            ends ? epilogue_.ending<T>(call, column) : std::nullopt);
      }
    }
    const int64_t channels = groups_ * targetChannels_;
    for (int64_t group = 0; !ends && group < groups_; ++group) {
      T* corner = call.out<T>(0) + target.begin + group * targetChannels_ + columns.begin;
      finish(epilogue_, call, corner, target.size / channels, columns.size, channels);
    }
  }

  void sum(Block<T> block, const Sum& terms, const T* filter,
           const std::optional<Ending<T>>& ending) const {
    block.depth = std::ssize(terms.steps);
    block.steps = terms.steps.data();
    if (form_ == Form::narrow) {
      block.b = {filter + terms.firstRow, 1, rows_};
      return multiplyNarrow(block, sourceChannels_);
    }
    block.b = {filter + terms.firstRow * width_, width_, rows_ * width_};
    if (form_ == Form::depthwise) return multiplyByColumn(block);

    // With no terms, one empty block writes zeros.
    const Split split = Split::atMost(kBlockDepth<T>, std::max<int64_t>(block.depth, 1));
    for (int64_t i = 0; i < split.count(); ++i) {
      block.depth = std::min<int64_t>(split[i].size, std::ssize(terms.steps));
      if (ending && i + 1 == split.count()) block.ending = &*ending;
      multiply(block);
      block.steps += block.depth;
      block.b.data += block.depth * width_;
      block.accumulate = true;
    }
  }

  Epilogue epilogue_;
  Terms terms_;
  int64_t groups_;  ///< a depthwise convolution counts as one, with one source channel a column
  int64_t sourceChannels_;  ///< of a group
  int64_t targetChannels_;  ///< of a group
  int64_t tapStride_;
  int64_t groupStride_;
  Strides filterStrides_;  ///< from source channels to target channels
  Bands bands_;
  Form form_;
  int64_t width_;     ///< of a panel of the packed filter
  int64_t rows_ = 0;  ///< of the packed filter
  Ints taps_;         ///< in the packed filter's order
  std::vector<Sum> sums_;
  Split columns_;
  bool shared_;
  ScratchLayout<T> scratch_;
  Region<T> copy_;
};

}  // namespace

Prepacked direct(const ConvShape& shape, Direction direction, const ConvOptions& options,
                 Terms terms) {
  return withReal(options.dtype, [&]<class T>(T) {
    return prepackedOf("direct",
                       DirectPlan<T>(shape, direction, options.threads, options.epilogue, terms));
  });
}

}  // namespace regrad::kernels::convolution
