#pragma once

#include <algorithm>

#include "base/ints.hpp"
#include "kernels/conv/winograd_transforms.hpp"
#include "kernels/gemm/lookahead.hpp"

// Where the patches of Winograd's algorithm lie, in an image and in the transformed planes.

namespace regrad::kernels::convolution {

/// What a transform costs in multiply-adds, with its traffic: for one channel of one tile, and for
/// one pair of channels of the filter.
constexpr double kTileCost = 300, kFilterCost = 400;

/// The number of tiles that cover a batch of images.
inline int64_t tileCount(int64_t batch, const Ints& size) {
  return batch * ceilDiv(size[0], kTileSide) * ceilDiv(size[1], kTileSide);
}

/// A channels-last tensor, seen as one square patch for each tile of a convolution's result.
class TiledImages {
 public:
  /// The tiles themselves.
  TiledImages(const Ints& size, int64_t channels)
      : TiledImages(size, channels, size, {0, 0}, kTileSide) {}
  /// The patches that the tiles of a result of size `tiled` are made from.
  TiledImages(const Ints& size, int64_t channels, const Ints& tiled, const Ints& padBefore,
              int side = kPatchSide)
      : height_(size[0]),
        width_(size[1]),
        channels_(channels),
        tilesDown_(ceilDiv(tiled[0], kTileSide)),
        tilesAcross_(ceilDiv(tiled[1], kTileSide)),
        padTop_(padBefore[0]),
        padLeft_(padBefore[1]),
        side_(side) {}

  int64_t channels() const { return channels_; }
  /// Of one sample.
  int64_t tilesEach() const { return tilesDown_ * tilesAcross_; }
  int64_t pixelsEach() const { return height_ * width_; }

  template <class T>
  Patch<T> patch(T* tensor, int64_t tile, int64_t channel) const {
    const int64_t line = tile / tilesAcross_;
    const int64_t top = line % tilesDown_ * kTileSide - padTop_;
    const int64_t left = tile % tilesAcross_ * kTileSide - padLeft_;
    const int64_t pixel = (line / tilesDown_ * height_ + top) * width_ + left;
    Patch<T> patch{tensor, width_ * channels_, channels_, pixel * channels_ + channel};
    if (top < 0 || left < 0 || top + side_ > height_ || left + side_ > width_) {
      constexpr uint64_t kEachRow = 0x0101010101010101;
      patch.present = inside(top, height_, 8) & inside(left, width_, 1) * kEachRow;
    }
    return patch;
  }

  /// Adds the patches of consecutive tiles to `ahead`.
  void fetch(const float* tensor, gemm::Range tiles, gemm::Range channels,
             gemm::Lookahead& ahead) const {
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end(); tile += count) {
      const int64_t line = tile / tilesAcross_, across = tile % tilesAcross_;
      count = std::min(tilesAcross_ - across, tiles.end() - tile);
      const gemm::Range down = clipped(line % tilesDown_ * kTileSide - padTop_, side_, height_);
      const gemm::Range along =
          clipped(across * kTileSide - padLeft_, (count - 1) * kTileSide + side_, width_);
      const int64_t pixel = (line / tilesDown_ * height_ + down.begin) * width_ + along.begin;
      const float* corner = tensor + pixel * channels_ + channels.begin;
      if (channels.size == channels_) {
        ahead.add<float>({corner, down.size, along.size * channels_, {width_ * channels_, 1}});
      } else if (down.size > 0) {
        ahead.add<float>(
            {corner, (down.size - 1) * width_ + along.size, channels.size, {channels_, 1}});
      }
    }
  }

 private:
  static gemm::Range clipped(int64_t first, int64_t count, int64_t size) {
    const int64_t begin = std::clamp<int64_t>(first, 0, size);
    return {begin, std::clamp(first + count, begin, size) - begin};
  }
  /// `bits` ones for each position of a patch's side, from `first` on, that lies in [0, size).
  uint64_t inside(int64_t first, int64_t size, int bits) const {
    const auto below = [&](int64_t end) {
      return (uint64_t{1} << bits * std::clamp<int64_t>(end - first, 0, side_)) - 1;
    };
    return below(size) & ~below(0);
  }

  int64_t height_, width_, channels_;
  int64_t tilesDown_, tilesAcross_;
  int64_t padTop_, padLeft_;
  int side_;
};

/// The floats that the channels of a tile take in a plane.
inline int64_t padded(int64_t channels) { return roundUp(channels, gemm::kLine<float>); }

/// The patch with one element in each of 36 planes.
template <class T>
Patch<T> acrossPlanes(T* first, int64_t planeStride) {
  return {first, kPatchSide * planeStride, planeStride};
}

}  // namespace regrad::kernels::convolution
