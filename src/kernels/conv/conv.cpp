#include "kernels/conv.hpp"

#include <algorithm>

#include "kernels/conv/algorithms.hpp"
#include "kernels/conv/winograd_tiles.hpp"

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

MatmulShape pointwiseProduct(const ConvShape& s, const ConvOptions& options) {
  const int64_t in = s.inChannels, out = s.outChannels;
  return {{}, pixels(s), out, in, {in, 1}, {out, 1}, {out, 1}, options.epilogue};
}

bool usesWinograd(const ConvShape& s, const ConvOptions& options) {
  const Window& w = s.window;
  const bool applies = w.taps == Ints{3, 3} && w.strides == Ints{1, 1} &&
                       w.dilations == Ints{1, 1} && s.groups == 1 &&
                       s.inChannels % gemm::kLineFloats == 0 &&
                       s.outChannels % gemm::kLineFloats == 0;
  if (!options.winograd || !applies) return false;

  // What a transform costs in multiply-adds, with its traffic: for one channel of one tile, and for
  // one pair of channels of the filter.
  constexpr double kTileCost = 300, kFilterCost = 400;
  const auto tiles = static_cast<double>(tileCount(s.batch, w.output));
  const auto pairs = static_cast<double>(s.inChannels * s.outChannels);
  const auto channels = static_cast<double>(s.inChannels + s.outChannels);
  return tiles * (kPlanes * pairs + kTileCost * channels) + kFilterCost * pairs < multiplyAdds(s);
}

}  // namespace

Kernel conv(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s)) return zeros(outputFloats(s));
  if (isPointwise(s)) return matmul(pointwiseProduct(s, options), options.threads);
  if (slidesInRegisters(s)) return depthwise(s, Direction::forward, options.epilogue);
  if (usesWinograd(s, options)) return winograd(s, Direction::forward, options);
  return gemm::packingEachRun(direct(s, Direction::forward, options), options.epilogue);
}

Prepacked prepackedConv(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s)) return gemm::withCopiedOperand(zeros(outputFloats(s)), 0);
  if (isPointwise(s)) return prepackedMatmul(pointwiseProduct(s, options), options.threads);
  if (slidesInRegisters(s)) return gemm::withCopiedOperand(conv(s, options), filterFloats(s));
  if (usesWinograd(s, options)) return prepackedWinograd(s, Direction::forward, options);
  return direct(s, Direction::forward, options);
}

Kernel convInputGrad(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  const int64_t in = s.inChannels, out = s.outChannels;
  if (hasNoTerms(s)) return zeros(inputFloats(s));
  if (isPointwise(s)) {
    return matmul({{}, pixels(s), in, out, {out, 1}, {1, out}, {in, 1}, options.epilogue},
                  options.threads);
  }
  if (slidesInRegisters(s)) return depthwise(s, Direction::backward, options.epilogue);
  if (usesWinograd(s, options)) return winograd(s, Direction::backward, options);
  return gemm::packingEachRun(direct(s, Direction::backward, options), options.epilogue);
}

Kernel convFilterGrad(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  const int64_t in = s.inChannels, out = s.outChannels;
  if (hasNoTerms(s)) return zeros(filterFloats(s));
  if (isPointwise(s)) {
    return matmul({{}, in, out, pixels(s), {1, in}, {out, 1}, {out, 1}}, options.threads);
  }
  if (slidesInRegisters(s)) return depthwiseFilterGrad(s);
  if (usesWinograd(s, options)) return winogradFilterGrad(s, options.threads);
  return directFilterGrad(s, options.threads);
}

}  // namespace regrad::kernels
