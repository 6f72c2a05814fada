#include "kernels/conv.hpp"

#include <algorithm>

#include "base/memory.hpp"
#include "kernels/conv/algorithms.hpp"

// Chooses the algorithm for a convolution, from its shape alone.

namespace regrad::kernels {
namespace {

using namespace convolution;

/// The same convolution with no axis along which nothing happens, but with at least one axis.
ConvShape withoutIdleAxes(ConvShape shape) {
  Window& w = shape.window;
  Ints kept;
  for (int64_t i = 0; i < std::ssize(w.taps); ++i) {
    const bool idle = w.input[i] == 1 && w.output[i] == 1 && w.taps[i] == 1 && w.padBefore[i] == 0;
    if (!idle) kept.push_back(i);
  }
  for (Ints* list : {&w.input, &w.output, &w.taps, &w.strides, &w.dilations, &w.padBefore}) {
    *list = permuted(*list, kept);
  }
  if (kept.empty()) w = {{1}, {1}, {1}, {1}, {1}, {0}};
  return shape;
}

int64_t inputFloats(const ConvShape& s) { return s.batch * product(s.window.input) * s.inChannels; }
int64_t outputFloats(const ConvShape& s) {
  return s.batch * product(s.window.output) * s.outChannels;
}
int64_t filterFloats(const ConvShape& s) {
  return product(s.window.taps) * (s.inChannels / s.groups) * s.outChannels;
}

bool hasNoTerms(const ConvShape& s) {
  return inputFloats(s) == 0 || outputFloats(s) == 0 || filterFloats(s) == 0;
}

Kernel zeros(int64_t count) {
  return {[count](const Call& call) { std::fill_n(call.out(0), count, 0.0f); }};
}

/// Whether each pixel of y is the same pixel of x times one matrix.
bool isPointwise(const ConvShape& s) {
  const Window& w = s.window;
  const Ints ones(w.taps.size(), 1);
  return s.groups == 1 && w.input == w.output && w.taps == ones && w.strides == ones &&
         w.padBefore == Ints(ones.size(), 0);
}

int64_t pixels(const ConvShape& s) { return s.batch * product(s.window.output); }

MatmulShape pointwiseProduct(const ConvShape& s) {
  const int64_t in = s.inChannels, out = s.outChannels;
  return {{}, pixels(s), out, in, {in, 1}, {out, 1}, {out, 1}};
}

/// A kernel that packs input 1 into its scratch on every run.
Kernel packingEachRun(Prepacked prepacked) {
  const size_t packedBytes = roundUp(static_cast<int64_t>(prepacked.packedBytes), kAlignment);
  const size_t scratchBytes = std::max(prepacked.pack.scratchBytes, prepacked.kernel.scratchBytes);
  return {[packedBytes, steps = std::move(prepacked)](const Call& call) {
            void* const packed = call.scratch;
            std::byte* const scratch = call.scratch + packedBytes;
            steps.pack.run({call.inputs + 1, &packed, scratch, call.pool});
            const void* const inputs[] = {call.inputs[0], packed};
            steps.kernel.run({inputs, call.outputs, scratch, call.pool});
          },
          packedBytes + scratchBytes};
}

}  // namespace

Kernel conv(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s)) return zeros(outputFloats(s));
  if (isPointwise(s)) return matmul(pointwiseProduct(s), options.threads);
  return packingEachRun(direct(s, Direction::forward, options.threads));
}

Prepacked prepackedConv(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s)) return gemm::withCopiedOperand(zeros(outputFloats(s)), 0);
  if (isPointwise(s)) return prepackedMatmul(pointwiseProduct(s), options.threads);
  return direct(s, Direction::forward, options.threads);
}

Kernel convInputGrad(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  const int64_t in = s.inChannels, out = s.outChannels;
  if (hasNoTerms(s)) return zeros(inputFloats(s));
  if (isPointwise(s)) {
    return matmul({{}, pixels(s), in, out, {out, 1}, {1, out}, {in, 1}}, options.threads);
  }
  return packingEachRun(direct(s, Direction::backward, options.threads));
}

Kernel convFilterGrad(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  const int64_t in = s.inChannels, out = s.outChannels;
  if (hasNoTerms(s)) return zeros(filterFloats(s));
  if (isPointwise(s)) {
    return matmul({{}, in, out, pixels(s), {1, in}, {out, 1}, {out, 1}}, options.threads);
  }
  return directFilterGrad(s, options.threads);
}

}  // namespace regrad::kernels
