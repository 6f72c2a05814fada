#include <algorithm>

#include "base/forced_paths.hpp"
#include "kernels/conv/algorithms.hpp"
#include "kernels/gemm/pack.hpp"

// The filter gradient as a product for each group. Its rows are the taps times the input channels,
// its columns output channels, and its terms pixels: the forward tables, with their roles swapped.

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

template <class T>
class FilterGradPlan {
 public:
  FilterGradPlan(const ConvShape& shape, int threads, Terms terms)
      : terms_(terms),
        useful_(usefulThreads(multiplyAdds(shape), threads)),
        depthwise_(isDepthwise(shape)),
        groups_(depthwise_ ? 1 : shape.groups),
        inChannels_(shape.inChannels / shape.groups),
        outChannels_(shape.outChannels),
        bands_(shape, Direction::forward, limits(shape)) {
    for (const int64_t offset : bands_.phases()[0].tapOffsets) {
      for (int64_t c = 0; c < inChannels_; ++c) rowOffsets_.push_back(offset + c);
    }
    const int64_t rows = std::ssize(rowOffsets_);
    const int64_t columns = outChannels_ / groups_;

    // The smaller the filter, the more of the tasks must come from cutting the sum.
    constexpr int64_t kMostParts = 64, kPartials = 256 << 10, kLeastPixels = 64;
    const int64_t pixels = shape.batch * product(shape.window.output);
    parts_ = Split::into(partsUpTo(std::min({kMostParts, kPartials / (rows * outChannels_),
                                             pixels / kLeastPixels, bands_.count()})),
                         bands_.count());
    sums_ = PartialSums<T>(parts_.count(), rows, outChannels_, scratch_);

    depth_ = std::min<int64_t>(blockDepth(shape), std::ssize(bands_.phases()[0].sources));
    if (depthwise_) {
      grid_ = {Split::into(1, rows), Split::into(1, columns)};
    } else {
      grid_ = chooseGrid(tile_, rows, columns, pixels, kBlockElements<T> / depth_, parts_.count(),
                         useful_);
      // In place, the rows of dy must be whole vectors, and near enough to spread over L1's sets.
      packs_ =
          columns % tile_.lanes != 0 || outChannels_ > 4 * kLine<T> || takenByForce(Path::packing);
    }
    copy_ = scratch_.reserve(bands_.copyElements(), threads);
    if (packs_) {
      panels_ = scratch_.reserve(depth_ * roundUp(grid_.columns.largest(), tile_.columns), threads);
    }
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    const Rows<T> filter{call.out<T>(0), outChannels_};
    runTasks(call.pool, parts_.count() * grid_.count(), useful_ > 1, [&](int64_t task, int worker) {
      const int64_t part = task / grid_.count();
      const Range bands = parts_[part];
      for (int64_t band = bands.begin; band < bands.end(); ++band) {
        addBand(call, task, worker, band, sums_.part(part, filter, call), band > bands.begin);
      }
    });
    sums_.combine(filter, call);
  }

 private:
  static Bands::Limits limits(const ConvShape& shape) {
    if (isDepthwise(shape)) return {.pixels = 1024, .sourceElements = kBlockElements<T>};
    return {.pixels = kBlockDepth<T>,
            .sourceElements = 4 * kBlockElements<T>,
            .staggeredLine = kLine<T>};
  }

  static int64_t blockDepth(const ConvShape& shape) {
    // So few pixels that the cache lines beside those of one tile are still in L1 for the next.
    constexpr int64_t kDepthwiseDepth = 32;
    if (isDepthwise(shape)) return kDepthwiseDepth;
    return shape.inChannels < kLine<T> ? kBlockDepth<T> : kStridedDepth;
  }

  void fetchAfter(const Call& call, int64_t band, Range columns, Lookahead& ahead) const {
    if (band + 1 == bands_.count()) return;
    const Range dy = bands_.target(band + 1);
    if (depthwise_) {
      // With few multiply-adds to hide it behind, only dy is fetched, and only a block ahead.
      const int64_t from = std::min(bands_.target(band).begin + depth_ * outChannels_, dy.begin);
      return ahead.add(call.in<T>(1) + from,
                       dy.begin + std::min(dy.size, depth_ * outChannels_) - from);
    }
    const Range x = bands_.sourceRange(band + 1);
    ahead.add(call.in<T>(0) + x.begin, x.size);
    const T* corner = call.in<T>(1) + dy.begin + columns.begin;
    ahead.add(Matrix<T>{corner, dy.size / outChannels_, columns.size, {outChannels_, 1}});
  }

  void addBand(const Call& call, int64_t task, int worker, int64_t band, Rows<T> sums,
               bool accumulate) const {
    const Range rows = grid_.rowsOf(task);
    const Range columns = grid_.columnsOf(task);
    const Phase& phase = bands_.phases()[0];
    const T* x = bands_.source(band, call.in<T>(0), copy_.in(call, worker));
    const T* dy = call.in<T>(1) + bands_.target(band).begin;
    const Split pixels = Split::atMost(depth_, bands_.pixels(band, phase));

    Lookahead ahead(pixels.count() * groups_ * tile_.countIn(rows.size, columns.size));
    fetchAfter(call, band, columns, ahead);

    for (int64_t i = 0; i < pixels.count(); ++i) {
      const Range terms = pixels[i];
      for (int64_t group = 0; group < groups_; ++group) {
        const int64_t column = group * (outChannels_ / groups_) + columns.begin;
        Block<T> block{.rows = rows.size,
                       .columns = columns.size,
                       .depth = terms.size,
                       .a = {x + group * inChannels_, 0, &rowOffsets_[rows.begin]},
                       .steps = &phase.sources[terms.begin],
                       .b = {dy + terms.begin * outChannels_ + column, outChannels_, tile_.columns},
                       .c = {sums[rows.begin] + column, sums.stride},
                       .accumulate = accumulate || i > 0,
                       .ahead = &ahead,
                       .terms = terms_};
        if (packs_) {
          T* panels = panels_.in(call, worker);
          const int64_t stride = terms.size * tile_.columns;
          packPanels<T>({block.b.data, terms.size, columns.size, {outChannels_, 1}}, panels,
                        stride);
          block.b = {panels, tile_.columns, stride};
        }
        depthwise_ ? multiplyByColumn(block) : multiply(block);
      }
    }
  }

  TileShape tile_ = tileShape<T>();
  Terms terms_;
  int useful_;  ///< threads
  bool depthwise_;
  int64_t groups_;      ///< a depthwise convolution counts as one
  int64_t inChannels_;  ///< of a group
  int64_t outChannels_;
  Bands bands_;
  Ints rowOffsets_;
  Split parts_;    ///< of the bands
  int64_t depth_;  ///< of a block
  Grid grid_;
  bool packs_ = false;
  ScratchLayout<T> scratch_;
  Region<T> copy_;
  Region<T> panels_;
  PartialSums<T> sums_;
};

}  // namespace

Kernel directFilterGrad(const ConvShape& shape, const ConvOptions& options, Terms terms) {
  return withReal(options.dtype, [&]<class T>(T) {
    return kernelOf(FilterGradPlan<T>(shape, options.threads, terms));
  });
}

}  // namespace regrad::kernels::convolution
