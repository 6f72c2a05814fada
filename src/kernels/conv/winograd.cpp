#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/forced_paths.hpp"
#include "kernels/conv/algorithms.hpp"
#include "kernels/conv/winograd_tiles.hpp"
#include "kernels/gemm/pack.hpp"

// A task transforms the source under a block of tiles. Then, for a few target channels at a time,
// it multiplies the 36 planes by those of the filter and transforms the sums back.
// The input gradient is the convolution of dy with the filter turned half round and transposed.
// Where dy has far fewer tiles, it is the adjoint of the forward pass instead: each tile of dy adds
// to a patch, and since patches overlap, a task takes whole samples.

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

/// The channels of a block each way. One plane of it fills half of L1.
constexpr int64_t kBlockChannels = 64;
/// A last vector of channels is better left with the block before it.
constexpr int64_t kMostWhole = kBlockChannels + kLine<float>;
/// The tiles of a task. The 36 planes of its source block and of its sums fill L2.
constexpr int64_t kTaskTiles = 24;
/// The same for a task that transforms or streams the filter, and needs more to repay that.
constexpr int64_t kUnpackedTaskTiles = 72;

bool prefersAdjoint(const Window& w) {
  const int64_t tiles = tileCount(1, w.output);
  return tiles <= kUnpackedTaskTiles && 5 * tiles <= 4 * tileCount(1, w.input);
}

TiledImages patchesOfX(const ConvShape& shape) {
  return {shape.window.input, shape.inChannels, shape.window.output, shape.window.padBefore};
}

TiledImages patchesOfY(const ConvShape& shape) {
  const Window& w = shape.window;
  return {w.output, shape.outChannels, w.input, {2 - w.padBefore[0], 2 - w.padBefore[1]}};
}

class WinogradPlan {
 public:
  /// With `packed`, input 1 is what `pack` writes. Otherwise it is the filter, and each task
  /// transforms the blocks that it needs as it goes.
  WinogradPlan(const ConvShape& shape, Direction direction, const ConvOptions& options, bool packed)
      : epilogue_(options.epilogue),
        backward_(direction == Direction::backward),
        adjoint_(backward_ && prefersAdjoint(shape.window)),
        packed_(packed),
        source_(adjoint_    ? TiledImages(shape.window.output, shape.outChannels)
                : backward_ ? patchesOfY(shape)
                            : patchesOfX(shape)),
        target_(adjoint_    ? patchesOfX(shape)
                : backward_ ? TiledImages(shape.window.input, shape.inChannels)
                            : TiledImages(shape.window.output, shape.outChannels)),
        depths_(Split::atMost(kBlockChannels, source_.channels(), kLine<float>)),
        widths_(
            Split::atMost(target_.channels() <= kMostWhole ? 2 * kBlockChannels : kBlockChannels,
                          target_.channels(), tile_.columns)),
        steps_(evenSteps(depths_.largest(), 1)) {
    const int threads = options.threads;
    const int useful = usefulThreads(multiplyAdds(shape) / 4, threads);
    streams_ =
        packed && (kPlanes * shape.inChannels * shape.outChannels > cachedElements<float>() ||
                   takenByForce(Path::prefetching));
    divide(shape.batch * target_.tilesEach(), useful);

    sourcePlane_ = staggered<float>(tiles_.largest() * padded(depths_.largest()));
    filterPlane_ = staggered<float>(depths_.largest() * roundUp(widths_.largest(), tile_.columns));
    sumPlane_ = staggered<float>(tiles_.largest() * padded(widths_.largest()));
    taps_ = scratch_.reserve(kTaps * filterPlane_, threads);
    sources_ = scratch_.reserve(depths_.count() * kPlanes * sourcePlane_, threads);
    sums_ = scratch_.reserve(kPlanes * sumPlane_, threads);
    if (!packed) filters_ = scratch_.reserve(kPlanes * filterPlane_, threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }
  size_t packedBytes() const { return packedOffset(widths_.count(), 0) * sizeof(float); }
  Ints format() const {
    return {backward_,          adjoint_,           tile_.columns,
            source_.channels(), target_.channels(), widths_.count()};
  }

  void pack(const Call& call) const {
    call.pool.run(widths_.count() * depths_.count(), [&](int64_t task, int worker) {
      const int64_t across = task / depths_.count();
      const int64_t down = task % depths_.count();
      transformFilter(call.in(0), depths_[down], widths_[across], taps_.in(call, worker),
                      call.out(0) + packedOffset(across, down));
    });
  }

  void run(const Call& call) const {
    call.pool.run(shares_.count() * tiles_.count(), [&](int64_t task, int worker) {
      runTask(call, task % tiles_.count(), shares_[task / tiles_.count()], worker);
    });
  }

 private:
  /// Finds the tasks that `threads` finish soonest. Those that share tiles each transform the
  /// source, and those that share channels each transform or read the filter.
  void divide(int64_t tiles, int threads) {
    const int64_t grain = adjoint_ ? target_.tilesEach() : tile_.rows;
    const Split fewest =
        Split::atMost(packed_ && !streams_ ? kTaskTiles : kUnpackedTaskTiles, tiles, grain);
    const Split widest = widths_;
    const auto sources = static_cast<double>(source_.channels());
    const int64_t targets = target_.channels();
    double soonest = HUGE_VAL;
    for (int across = 1; across <= std::min<int64_t>(threads, ceilDiv(targets, tile_.columns));
         ++across) {
      const Split widths =
          across <= widest.count() ? widest : Split::into(across, targets, tile_.columns);
      const Split shares = Split::into(across, widths.count());
      const int64_t even = roundUp(fewest.count() * across, threads) / across;
      for (const Split& pieces : {fewest, Split::into(even, tiles, grain)}) {
        const auto rows = static_cast<double>(pieces.largest());
        const auto columns = static_cast<double>(shares.largest() * widths.largest());
        const double each = (kPlanes * rows + kFilterCost) * sources * columns +
                            kTileCost * rows * (sources + columns);
        const double time = each * static_cast<double>(ceilDiv(pieces.count() * across, threads));
        if (time >= soonest) continue;
        std::tie(soonest, tiles_, widths_, shares_) = std::tuple(time, pieces, widths, shares);
      }
    }
  }

  void runTask(const Call& call, int64_t piece, Range share, int worker) const {
    const Range tiles = tiles_[piece];
    transformSource(call.in(0), tiles, sources_.in(call, worker));

    // A small packed filter stays in cache, which leaves time to fetch the images.
    const int64_t blockWork = kPlanes * tile_.countIn(tiles.size, widths_.largest());
    Lookahead ahead(blockWork * depths_.count() * share.size);
    if (packed_ && !streams_) fetchImages(call, piece, share, ahead);

    for (int64_t across = share.begin; across < share.end(); ++across) {
      for (int64_t down = 0; down < depths_.count(); ++down) {
        if (!packed_) {
          ahead = Lookahead(blockWork);
          fetchFilter(call.in(1), across * depths_.count() + down + 1, ahead);
        }
        multiplyPlanes(call, worker, tiles.size, across, down, ahead);
      }
      const float* sums = sums_.in(call, worker);
      adjoint_ ? addPatches(sums, tiles, widths_[across], call)
               : transformSums(sums, tiles, widths_[across], call);
    }
  }

  /// This task's target, and the source of the next.
  void fetchImages(const Call& call, int64_t piece, Range share, Lookahead& ahead) const {
    const int64_t first = widths_[share.begin].begin;
    target_.fetch(call.out(0), tiles_[piece], {first, widths_[share.end() - 1].end() - first},
                  ahead);
    if (piece + 1 == tiles_.count()) return;
    source_.fetch(call.in(0), tiles_[piece + 1], {0, source_.channels()}, ahead);
  }

  void fetchFilter(const float* filter, int64_t block, Lookahead& ahead) const {
    const int64_t across = block / depths_.count(), down = block % depths_.count();
    for (int tap = 0; tap < kTaps && across < widths_.count(); ++tap) {
      ahead.add(tapOf(filter, tap).part(depths_[down], widths_[across]));
    }
  }

  int64_t packedOffset(int64_t across, int64_t down) const {
    return (across * depths_.count() + down) * kPlanes * filterPlane_;
  }

  /// From source channels to target channels.
  Matrix<float> tapOf(const float* filter, int tap) const {
    const int64_t sources = source_.channels(), targets = target_.channels();
    if (!backward_) return {filter + tap * sources * targets, sources, targets, {targets, 1}};
    return {filter + (adjoint_ ? tap : kTaps - 1 - tap) * sources * targets,
            sources,
            targets,
            {1, sources}};
  }

  /// Packs each tap into panels first, so that the transform runs over adjacent floats.
  void transformFilter(const float* filter, Range rows, Range columns, float* taps,
                       float* planes) const {
    for (int tap = 0; tap < kTaps; ++tap) {
      packPanels(tapOf(filter, tap).part(rows, columns), taps + tap * filterPlane_,
                 rows.size * tile_.columns);
    }
    transform(Transform::filter, {taps, 3 * filterPlane_, filterPlane_},
              acrossPlanes(planes, filterPlane_), rows.size * roundUp(columns.size, tile_.columns));
  }

  /// Writes [block of channels, plane, tile, channel], the order in which it is read.
  void transformSource(const float* source, Range tiles, float* planes) const {
    for (int64_t down = 0; down < depths_.count(); ++down, planes += kPlanes * sourcePlane_) {
      const Range channels = depths_[down];
      for (int64_t t = 0; t < tiles.size; ++t) {
        transform(adjoint_ ? Transform::outputGrad : Transform::input,
                  source_.patch(source, tiles.begin + t, channels.begin),
                  acrossPlanes(planes + t * padded(channels.size), sourcePlane_), channels.size);
      }
    }
  }

  void multiplyPlanes(const Call& call, int worker, int64_t tiles, int64_t across, int64_t down,
                      Lookahead& ahead) const {
    const Range rows = depths_[down];
    const Range columns = widths_[across];
    if (!packed_) {
      transformFilter(call.in(1), rows, columns, taps_.in(call, worker), filters_.in(call, worker));
    }
    const float* filter =
        packed_ ? call.in(1) + packedOffset(across, down) : filters_.in(call, worker);
    Block<float> block{
        .rows = tiles,
        .columns = roundUp(columns.size, tile_.lanes),
        .depth = rows.size,
        .a = {sources_.in(call, worker) + down * kPlanes * sourcePlane_, padded(rows.size)},
        .steps = steps_.data(),
        .b = {filter, tile_.columns, rows.size * tile_.columns},
        .c = {sums_.in(call, worker), padded(columns.size)},
        .accumulate = down > 0,
        .ahead = &ahead};
    for (int plane = 0; plane < kPlanes; ++plane) {
      if (streams_) {
        ahead = Lookahead(tile_.countIn(tiles, columns.size));
        ahead.add(block.b.data + filterPlane_, filterPlane_);
        ahead.add(block.a.data + sourcePlane_, sourcePlane_);
      }
      multiply(block);
      block.a.data += sourcePlane_;
      block.b.data += filterPlane_;
      block.c.data += sumPlane_;
    }
  }

  void transformSums(const float* sums, Range tiles, Range channels, const Call& call) const {
    for (int64_t t = 0; t < tiles.size; ++t) {
      const Patch<float> patch = target_.patch(call.out(0), tiles.begin + t, channels.begin);
      transform(Transform::output, acrossPlanes(sums + t * padded(channels.size), sumPlane_), patch,
                channels.size);
      // A tile of the result is cut short only at its bottom and its right.
      const int pixels = std::countr_one(patch.present & ((1 << kTileSide) - 1));
      for (int64_t row = 0; row < kTileSide && (patch.present >> 8 * row & 1) != 0; ++row) {
        finish(epilogue_, call, patch.data + patch.corner + row * patch.rowStride, pixels,
               channels.size, patch.columnStride);
      }
    }
  }

  void addPatches(const float* sums, Range tiles, Range channels, const Call& call) const {
    const int64_t stride = target_.channels();
    const int64_t pixels = tiles.size / target_.tilesEach() * target_.pixelsEach();
    float* first = call.out(0) + tiles.begin / target_.tilesEach() * target_.pixelsEach() * stride +
                   channels.begin;
    for (int64_t i = 0; i < pixels; ++i) std::fill_n(first + i * stride, channels.size, 0.0f);
    for (int64_t t = 0; t < tiles.size; ++t) {
      transform(Transform::inputGrad, acrossPlanes(sums + t * padded(channels.size), sumPlane_),
                target_.patch(call.out(0), tiles.begin + t, channels.begin), channels.size);
    }
    finish(epilogue_, call, first, pixels, channels.size, stride);
  }

  TileShape tile_ = tileShape<float>();
  Epilogue epilogue_;
  bool backward_;
  bool adjoint_;
  bool packed_;
  bool streams_;  ///< whether the packed filter is too large to stay in L2
  TiledImages source_;
  TiledImages target_;
  Split depths_;  ///< of the source channels
  Split widths_;  ///< of the target channels
  Ints steps_;
  Split tiles_;
  Split shares_;  ///< of the pieces of `widths_`, among tasks
  int64_t sourcePlane_, filterPlane_, sumPlane_;
  ScratchLayout<float> scratch_;
  Region<float> taps_, sources_, filters_, sums_;
};

}  // namespace

Prepacked prepackedWinograd(const ConvShape& shape, Direction direction,
                            const ConvOptions& options) {
  return prepackedOf("winograd", WinogradPlan(shape, direction, options, true));
}

Kernel winograd(const ConvShape& shape, Direction direction, const ConvOptions& options) {
  // With few tiles, a transformed filter is used too seldom to repay its trip through memory.
  if (tileCount(shape.batch, shape.window.output) <= 2 * kUnpackedTaskTiles) {
    return kernelOf(WinogradPlan(shape, direction, options, false));
  }
  return packingEachRun(prepackedWinograd(shape, direction, options), options.epilogue);
}

}  // namespace regrad::kernels::convolution
