#include <algorithm>

#include "kernels/conv/algorithms.hpp"
#include "kernels/conv/winograd_tiles.hpp"

// A task owns a block of input channels, one of output channels, and a part of the tiles. It sums
// the 36 products of transformed x and dy over its tiles, and transforms the sums back to 9 taps.

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

/// The channels of a task each way. More would save few transforms, and take much scratch.
constexpr int64_t kTaskChannels = 128;
/// The tiles of a block. Their planes fill L2 at 64 channels each way.
constexpr int64_t kBlockTiles = 32;

/// Every task transforms its own x and dy, so tasks are as large as keeps all threads busy.
Grid channelGrid(const ConvShape& shape, int64_t tasks) {
  Grid grid{Split::atMost(kTaskChannels, shape.inChannels, kLine<float>),
            Split::atMost(kTaskChannels, shape.outChannels, kLine<float>)};
  while (grid.count() < tasks &&
         std::max(grid.rows.largest(), grid.columns.largest()) > kLine<float>) {
    if (grid.rows.largest() >= grid.columns.largest()) {
      grid.rows = Split::into(2 * grid.rows.count(), shape.inChannels, kLine<float>);
    } else {
      grid.columns = Split::into(2 * grid.columns.count(), shape.outChannels, kLine<float>);
    }
  }
  return grid;
}

class FilterGradPlan {
 public:
  FilterGradPlan(const ConvShape& shape, int threads)
      : x_(shape.window.input, shape.inChannels, shape.window.output, shape.window.padBefore),
        dy_(shape.window.output, shape.outChannels) {
    // A part has enough tiles to repay transforming its sums back.
    constexpr int64_t kEnoughTasks = 32, kLeastTiles = 96;
    const int64_t tiles = tileCount(shape.batch, shape.window.output);
    const int64_t wanted = kEnoughTasks / channelGrid(shape, 1).count();
    parts_ = Split::into(partsUpTo(std::min(wanted, tiles / kLeastTiles)), tiles);
    partials_ =
        PartialSums<float>(parts_.count(), kTaps * shape.inChannels, shape.outChannels, scratch_);
    grid_ = channelGrid(shape, ceilDiv(threads, parts_.count()));

    const int64_t rows = padded(grid_.rows.largest()), columns = padded(grid_.columns.largest());
    depth_ = std::min(kBlockTiles, parts_.largest());
    steps_ = evenSteps(depth_, rows);
    xPlane_ = staggered<float>(depth_ * rows);
    dyPlane_ = staggered<float>(depth_ * columns);
    sumPlane_ = staggered<float>(rows * columns);
    xPlanes_ = scratch_.reserve(kPlanes * xPlane_, threads);
    dyPlanes_ = scratch_.reserve(kPlanes * dyPlane_, threads);
    sums_ = scratch_.reserve(kPlanes * sumPlane_, threads);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    const Rows<float> filter{call.out(0), dy_.channels()};
    call.pool.run(parts_.count() * grid_.count(), [&](int64_t task, int worker) {
      const int64_t part = task / grid_.count();
      runTask(call, worker, parts_[part], grid_.rowsOf(task), grid_.columnsOf(task),
              partials_.part(part, filter, call));
    });
    partials_.combine(filter, call);
  }

 private:
  void runTask(const Call& call, int worker, Range tiles, Range rows, Range columns,
               Rows<float> filter) const {
    const Split blocks = Split::atMost(depth_, tiles.size);
    for (int64_t i = 0; i < blocks.count(); ++i) {
      const Range block{tiles.begin + blocks[i].begin, blocks[i].size};
      Lookahead ahead(kPlanes * tile_.countIn(rows.size, columns.size));
      if (i + 1 < blocks.count()) {
        x_.fetch(call.in(0), {block.end(), blocks[i + 1].size}, rows, ahead);
        dy_.fetch(call.in(1), {block.end(), blocks[i + 1].size}, columns, ahead);
      } else {
        for (int tap = 0; tap < kTaps; ++tap) {
          const float* corner = filter[tap * x_.channels() + rows.begin] + columns.begin;
          ahead.add<float>({corner, rows.size, columns.size, {filter.stride, 1}});
        }
      }
      addTiles(call, worker, block, rows, columns, i > 0, ahead);
    }
    transformSums(sums_.in(call, worker), rows, columns, filter);
  }

  void addTiles(const Call& call, int worker, Range tiles, Range rows, Range columns,
                bool accumulate, Lookahead& ahead) const {
    float* x = xPlanes_.in(call, worker);
    float* dy = dyPlanes_.in(call, worker);
    const int64_t width = padded(columns.size);
    for (int64_t t = 0; t < tiles.size; ++t) {
      transform(Transform::input, x_.patch(call.in(0), tiles.begin + t, rows.begin),
                acrossPlanes(x + steps_[t], xPlane_), rows.size);
    }
    for (int64_t t = 0; t < tiles.size; ++t) {
      transform(Transform::outputGrad, dy_.patch(call.in(1), tiles.begin + t, columns.begin),
                acrossPlanes(dy + t * width, dyPlane_), columns.size);
    }
    for (int plane = 0; plane < kPlanes; ++plane) {
      multiply<float>({.rows = rows.size,
                       .columns = roundUp(columns.size, tile_.lanes),
                       .depth = tiles.size,
                       .a = {x + plane * xPlane_, 1},
                       .steps = steps_.data(),
                       .b = {dy + plane * dyPlane_, width, tile_.columns},
                       .c = {sums_.in(call, worker) + plane * sumPlane_, width},
                       .accumulate = accumulate,
                       .ahead = &ahead});
    }
  }

  void transformSums(const float* sums, Range rows, Range columns, Rows<float> filter) const {
    const int64_t tapStride = x_.channels() * filter.stride;
    for (int64_t i = 0; i < rows.size; ++i) {
      transform(Transform::filterGrad, acrossPlanes(sums + i * padded(columns.size), sumPlane_),
                {filter[rows.begin + i] + columns.begin, 3 * tapStride, tapStride}, columns.size);
    }
  }

  TileShape tile_ = tileShape<float>();
  TiledImages x_;
  TiledImages dy_;
  Grid grid_;      ///< of input channels by output channels
  Split parts_;    ///< of the tiles
  int64_t depth_;  ///< the most tiles in a block
  Ints steps_;
  int64_t xPlane_, dyPlane_, sumPlane_;
  ScratchLayout<float> scratch_;
  Region<float> xPlanes_, dyPlanes_, sums_;
  PartialSums<float> partials_;
};

}  // namespace

Kernel winogradFilterGrad(const ConvShape& shape, int threads) {
  return kernelOf(FilterGradPlan(shape, threads));
}

}  // namespace regrad::kernels::convolution
