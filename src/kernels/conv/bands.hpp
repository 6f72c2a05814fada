#pragma once

#include <vector>

#include "base/window.hpp"
#include "kernels/gemm/blocking.hpp"

// A direct convolution works on bands: a few whole images, or a few slices of one image along its
// first axis. A band's source is copied into cache with its padding, after which every tap of every
// pixel is at `pixel offset + tap offset`, and one set of tables serves all bands.

namespace regrad::kernels::convolution {

/// Target pixels that use the same taps. A convolution has one phase. Its input gradient has one
/// for each remainder of a position by the strides, so that it multiplies no inserted zeros.
struct Phase {
  Ints taps;        ///< indices into the filter's taps
  Ints tapOffsets;  ///< in a band's source
  Ints sources;     ///< each pixel's offset in a band's source
  Ints targets;     ///< each pixel's offset in a band's target, ascending
};

enum class Direction { forward, backward };

class Bands {
 public:
  struct Limits {
    int64_t pixels;          ///< that a phase of a band should have at most
    int64_t sourceElements;  ///< that a band's source should have at most
    /// The elements in a cache line, for a reader that strides across pixels and not along
    /// channels.
    int64_t staggeredLine = 0;
  };

  /// The source is x and the target y, or backward the source is dy and the target dx. The window
  /// has at least one axis, and neither tensor is empty.
  Bands(const ConvShape& shape, Direction direction, const Limits& limits);

  int64_t count() const { return images_.count() * slices_.count(); }
  const std::vector<Phase>& phases() const { return phases_; }
  /// The scratch that `source` needs.
  int64_t copyElements() const { return copies_ ? images_.largest() * copyStrides_[0] : 0; }

  /// The source of a band, in place if it needs no padding, or else copied to `scratch`.
  template <class T>
  const T* source(int64_t band, const T* tensor, T* scratch) const;
  /// The elements of the source tensor that a band reads.
  gemm::Range sourceRange(int64_t band) const;
  /// A band's elements of the target tensor.
  gemm::Range target(int64_t band) const;
  /// How many of a phase's pixels, from the first on, the band has.
  int64_t pixels(int64_t band, const Phase& phase) const;

 private:
  /// Along an axis, position q of phase r is target q * phases + r. It reads the source at
  /// q * stride + reach for each of the phase's taps, and at q * stride + first or after.
  struct Axis {
    struct Tap {
      int64_t index;
      int64_t reach;
    };
    int64_t source;
    int64_t target;
    int64_t stride;
    std::vector<std::vector<Tap>> phases;
    int64_t first = 0;
    int64_t span = 1;  ///< from the least reach to the greatest, inclusive

    int64_t positions() const { return ceilDiv(target, std::ssize(phases)); }
    int64_t extent(int64_t positions) const { return (positions - 1) * stride + span; }
  };

  static Axis makeAxis(const Window& window, size_t axis, Direction direction);
  void cut(int64_t batch, const Limits& limits);
  Phase makePhase(const Index& remainders, const Ints& taps) const;
  template <class T>
  void copy(size_t axis, gemm::Range positions, const T* from, T* to) const;

  std::vector<Axis> axes_;
  bool copies_ = false;
  gemm::Split images_;
  gemm::Split slices_;  ///< of the positions along the first axis
  // Of the batch axis, each spatial axis, and the channels.
  Ints sourceStrides_;
  Ints targetStrides_;
  Ints copyStrides_;  ///< of a band's source, whether copied or not
  std::vector<Phase> phases_;
};

}  // namespace regrad::kernels::convolution
