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

/// An input of a kernel as [lists, terms, length], whose terms are paired within each list.
struct Pairing {
  size_t input;
  int64_t lists, terms, length;

  int64_t pairs() const { return ceilDiv(terms, 2); }
  int64_t count() const { return lists * pairs() * length; }
  size_t bytes() const { return roundUp(count() * int64_t{sizeof(float)}, kAlignment); }

  void write(const Call& call, float* to) const {
    const float* from = call.in(input);
    if (length == 1) {
      return forRanges(call.pool, lists, terms, [&](int64_t begin, int64_t end) {
        const int64_t together = terms % 2 == 0 ? end - begin : 1;
        for (int64_t i = begin; i < end; i += together)
          pairNeighbours(from + i * terms, to + i * pairs(), together * terms);
      });
    }
    forRanges(call.pool, count(), 2, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin, run = 0; at < end; at += run) {
        const int64_t list = at / length / pairs(), term = at / length % pairs() * 2;
        const float* first = from + (list * terms + term) * length + at % length;
        run = std::min(end - at, length - at % length);
        pairAcross(first, term + 1 < terms ? first + length : nullptr, to + at, run);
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
  return isWide(s) && (direction || s.batch > 1);
}

Prepacked pairedDirect(const ConvShape& shape, Direction direction, const ConvOptions& options) {
  const bool forward = direction == Direction::forward;
  const int64_t taps = product(shape.window.taps), in = shape.inChannels / shape.groups,
                out = shape.outChannels / shape.groups;
  const int64_t pixels = shape.batch * product(forward ? shape.window.input : shape.window.output);
  const Pairing source{0, pixels * shape.groups, forward ? in : out, 1};
  const Pairing filter = forward ? Pairing{0, taps, in, shape.outChannels}
                                 : Pairing{0, taps * shape.inChannels, out, 1};
  ConvShape s = shape;
  (forward ? s.inChannels : s.outChannels) = s.groups * source.pairs();

  Prepacked paired = direct(s, direction, options, Terms::pairs);
  paired.pack = onPairs(paired.pack, 1, filter);
  paired.kernel = onPairs(paired.kernel, options.epilogue.inputs(), source);
  paired.format += " of pairs from " + toString({source.terms});
  return paired;
}

Kernel pairedFilterGrad(const ConvShape& shape, int threads) {
  ConvShape s = shape;
  s.batch = ceilDiv(shape.batch, 2);
  const Pairing x{0, 1, shape.batch, product(s.window.input) * s.inChannels};
  const Pairing dy{1, 1, shape.batch, product(s.window.output) * s.outChannels};
  return onPairs(onPairs(directFilterGrad(s, {threads}, Terms::pairs), 2, dy), 2, x);
}

}  // namespace regrad::kernels::convolution
