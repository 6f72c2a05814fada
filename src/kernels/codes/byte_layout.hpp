#pragma once

#include "kernels/byte_conv.hpp"

// How a convolution of bytes holds its operands.
//
// With a dot product of bytes, an operand of the wrong sign has its top bit flipped, which shifts
// it and its zero by 128. Then
//   sum((x - xZero) (w - wZero)) = sum(x w) - xZero sum(w) - wZero (sum(x) - depth xZero).
//
// Without one, x86 would saturate, so both operands are centred and widened to int16. That leaves
// room for Winograd's F(4, 3) along the last axis, with the points 0, 1, -1, 2, -2 and infinity.
// Its fractions are cleared, so it gives 24 y modulo 2^32, and so y exactly if that is below 2^28.

namespace regrad::kernels {

/// What the instruction set decides.
struct ByteTile {
  int64_t columns;
  bool widens;
  bool takesSigned;  ///< x, where that is not widened. w is always signed.
};

/// Whether Winograd is faster, and exact at least where the zeros of w are 0.
bool suitsWinograd(const ConvShape& shape);
/// Whether it is exact for so many terms, where no centred code of w passes `reach`.
constexpr bool fitsWinograd(int64_t depth, int64_t reach) { return depth * 255 * reach < 1 << 28; }

/// x is copied into an image that has its padding, in which a pixel is whole words of channels.
/// A row is what one result reads of that, or with Winograd four.
/// A panel of w is [taps, channels / 4, tile.columns, 4] bytes, and the int32 sum of each column.
struct ByteLayout : ByteConvShape {
  ByteLayout(const ByteConvShape& shape, ByteTile tileShape, bool usesWinograd = false);

  int64_t panels() const { return ceilDiv(outChannels, tile.columns); }
  int64_t panelBytes() const { return (depth + 4) * tile.columns; }
  /// After the panels, a byte for each says whether two neighbours in it may saturate int16.
  int64_t packedBytes() const { return panels() * (panelBytes() + 1); }
  int64_t parts() const { return winograd ? 6 : 1; }
  /// Of one of those parts of a pixel.
  int64_t partBytes() const { return channels * (tile.widens ? 2 : 1); }
  uint8_t xFlip() const { return xIsSigned == (tile.takesSigned && !tile.widens) ? 0 : 0x80; }
  uint8_t wFlip() const { return wIsSigned ? 0 : 0x80; }

  /// The pixel of x that begins a line of the image, or -1 for a line of padding.
  int64_t sourceOf(int64_t line) const;
  void packPanel(const uint8_t* w, int64_t number, uint8_t* packed) const;
  bool maySaturate(const uint8_t* packed) const;

  ByteTile tile;
  int64_t channels;  ///< with the padding
  int64_t depth;     ///< taps x channels
  bool winograd;
  Ints extents;       ///< of the padded x
  int64_t lines;      ///< of the image, along the last axis
  int64_t lineBytes;  ///< of each
  int64_t rowsInLine;
  Ints starts;       ///< the byte at which each row begins
  Ints runs;         ///< and from there, each run of adjacent terms
  int64_t runBytes;  ///< of each
};

}  // namespace regrad::kernels
