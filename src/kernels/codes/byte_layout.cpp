#include "kernels/codes/byte_layout.hpp"

#include <cstring>

#include "base/forced_paths.hpp"

namespace regrad::kernels {
namespace {

int signedOf(uint8_t code) { return (code ^ 0x80) - 128; }

Ints extentsOf(const Window& w) {
  Ints extents;
  for (size_t i = 0; i < w.taps.size(); ++i)
    extents.push_back((w.output[i] - 1) * w.strides[i] + (w.taps[i] - 1) * w.dilations[i] + 1);
  return extents;
}

/// The sum of index x step over the axes, for each index of `shape`.
Ints offsetsOver(const Ints& shape, const Ints& steps) {
  Ints offsets;
  offsets.reserve(product(shape));
  forEachIndex(shape, [&](const Index& at, int64_t) { offsets.push_back(offsetOf(at, steps)); });
  return offsets;
}

}  // namespace

bool fitsByteConv(const ConvShape& shape) {
  const Window& w = shape.window;
  double pixels = 1;
  for (const int64_t extent : extentsOf(w)) pixels *= static_cast<double>(extent);
  const double read = static_cast<double>(product(w.output)) * static_cast<double>(product(w.taps));
  return pixels <= 4 * std::max(read, static_cast<double>(product(w.input)));
}

bool suitsWinograd(const ConvShape& s) {
  constexpr int64_t kLeastChannels = 16;
  const Window& w = s.window;
  return w.taps.back() == 3 && w.strides.back() == 1 && w.dilations.back() == 1 &&
         w.output.back() > 2 && fitsWinograd(product(w.taps) * s.inChannels, 128) &&
         (std::min(s.inChannels, s.outChannels) >= kLeastChannels || takenByForce(Path::winograd));
}

ByteLayout::ByteLayout(const ByteConvShape& shape, ByteTile tileShape, bool usesWinograd)
    : ByteConvShape(shape),
      tile(tileShape),
      channels(roundUp(inChannels, 4)),
      depth(product(window.taps) * channels),
      winograd(usesWinograd),
      extents(extentsOf(window)),
      lines(batch * product(extents) / extents.back()),
      rowsInLine(winograd ? ceilDiv(window.output.back(), 4) : window.output.back()),
      runBytes(partBytes()) {
  Ints image = extents, rows = window.output, taps = window.taps;
  rows.back() = rowsInLine;
  if (winograd) {
    extents.back() = 4 * rowsInLine + 2;
    image.back() = rowsInLine;
    taps.back() = 1;
  } else if (window.dilations.back() == 1) {
    runBytes *= std::exchange(taps.back(), 1);
  }
  const int64_t pixelBytes = parts() * partBytes();
  lineBytes = image.back() * pixelBytes;
  Ints rowSteps = {product(image) * pixelBytes}, tapSteps;
  for (size_t axis = 0; const int64_t pixels : denseStrides(image)) {
    rowSteps.push_back(pixels * pixelBytes * window.strides[axis]);
    tapSteps.push_back(pixels * pixelBytes * window.dilations[axis++]);
  }
  rows.insert(rows.begin(), batch);
  starts = offsetsOver(rows, rowSteps);
  runs = offsetsOver(taps, tapSteps);
}

int64_t ByteLayout::sourceOf(int64_t line) const {
  int64_t pixel = 0, stride = window.input.back();
  for (size_t axis = extents.size() - 1; axis-- > 0; line /= extents[axis]) {
    const int64_t at = line % extents[axis] - window.padBefore[axis];
    if (at < 0 || at >= window.input[axis]) return -1;
    pixel += at * stride;
    stride *= window.input[axis];
  }
  return pixel + line * stride;
}

void ByteLayout::packPanel(const uint8_t* w, int64_t number, uint8_t* packed) const {
  const int64_t taps = depth / channels, columns = tile.columns, first = number * columns;
  const uint8_t flip = wFlip();
  uint8_t* panel = packed + number * panelBytes();
  std::memset(panel, 0, panelBytes());
  const int64_t used = std::min(columns, outChannels - first), stride = outStride;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t i = 0; i < inChannels; ++i) {
      const uint8_t* from = w + first * stride + i * inStride + tap;
      uint8_t* to = panel + (tap * channels + i / 4 * 4) * columns + i % 4;
      for (int64_t j = 0; j < used; ++j) to[4 * j] = from[j * stride] ^ flip;
    }
  }
  // 255 x 128 fits, and codes of opposite signs are each within 128.
  bool saturates = false;
  for (int64_t j = 0; j < columns; ++j) {
    uint32_t sum = 0;
    for (const uint8_t *at = panel + 4 * j, *end = at + depth * columns; at < end;
         at += 4 * columns) {
      const int low = signedOf(at[0]) + signedOf(at[1]), high = signedOf(at[2]) + signedOf(at[3]);
      saturates |= std::max(std::abs(low), std::abs(high)) > 128;
      sum += low + high;
    }
    std::memcpy(panel + depth * columns + 4 * j, &sum, sizeof sum);
  }
  packed[panels() * panelBytes() + number] = saturates ? 1 : 0;
}

bool ByteLayout::maySaturate(const uint8_t* packed) const {
  return std::memchr(packed + panels() * panelBytes(), 1, panels()) != nullptr;
}

}  // namespace regrad::kernels
