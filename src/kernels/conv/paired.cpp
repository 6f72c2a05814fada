#include <algorithm>

#include "base/memory.hpp"
#include "kernels/conv/algorithms.hpp"
#include "kernels/gemm/pairs.hpp"
#include "kernels/tasks.hpp"

// A direct convolution of pairs (see gemm/pairs.hpp) is one of half the source channels. A filter
// gradient sums over samples, and so is one of half the batch.

namespace regrad::kernels::convolution {
namespace {

using namespace gemm;

/// An input of a kernel as [runs, 2, length], whose two halves of each run are paired.
struct Pairing {
  size_t input;
  int64_t runs, length;

  size_t bytes() const { return roundUp(runs * length * int64_t{sizeof(float)}, kAlignment); }

  void write(const Call& call, float* to) const {
    const float* from = call.in(input);
    forRanges(call.pool, runs * length, 2, [&](int64_t begin, int64_t end) {
      if (length == 1) return pairNeighbours(from + 2 * begin, to + begin, 2 * (end - begin));
      for (int64_t at = begin, count = 0; at < end; at += count) {
        const float* first = from + at + at / length * length;
        count = std::min(end - at, length - at % length);
        pairAcross(first, first + length, to + at, count);
      }
    });
  }
};

/// `kernel` has so many inputs, and gets pairs in the place of one.
Kernel onPairs(Kernel kernel, int inputs, Pairing pairing) {
  return {[=, run = std::move(kernel.run)](const Call& call) {
            std::array<const void*, 4> operands{};
            std::copy_n(call.inputs, inputs, operands.begin());
            operands.at(pairing.input) = call.scratch;
            pairing.write(call, reinterpret_cast<float*>(call.scratch));
            run({operands.data(), call.outputs, call.scratch + pairing.bytes(), call.pool});
          },
          pairing.bytes() + kernel.scratchBytes};
}

/// With fewer channels, pairing takes as long as it saves.
bool isWide(const ConvShape& s) {
  return std::min(s.inChannels, s.outChannels) / s.groups >= kLine<float>;
}

}  // namespace

bool gainsByPairs(const ConvShape& s, std::optional<Direction> direction) {
  const int64_t sources = direction == Direction::forward ? s.inChannels : s.outChannels;
  return isWide(s) && (direction ? sources / s.groups : s.batch) % 2 == 0;
}

Prepacked pairedDirect(const ConvShape& shape, Direction direction, const ConvOptions& options) {
  const bool forward = direction == Direction::forward;
  ConvShape s = shape;
  const int64_t channels = (forward ? s.inChannels : s.outChannels) /= 2;
  const int64_t pixels = s.batch * product(forward ? s.window.input : s.window.output);
  const int64_t rows = product(s.window.taps) * (s.inChannels / s.groups);
  const Pairing filter =
      forward ? Pairing{0, rows, s.outChannels} : Pairing{0, rows * s.outChannels, 1};

  Prepacked paired = direct(s, direction, options, Terms::pairs);
  paired.pack = onPairs(paired.pack, 1, filter);
  paired.kernel = onPairs(paired.kernel, options.epilogue.inputs(), {0, pixels * channels, 1});
  paired.format += " of pairs";
  return paired;
}

Kernel pairedFilterGrad(const ConvShape& shape, int threads) {
  ConvShape s = shape;
  s.batch /= 2;
  const Pairing x{0, s.batch, product(s.window.input) * s.inChannels};
  const Pairing dy{1, s.batch, product(s.window.output) * s.outChannels};
  return onPairs(onPairs(directFilterGrad(s, {threads}, Terms::pairs), 2, dy), 2, x);
}

}  // namespace regrad::kernels::convolution
