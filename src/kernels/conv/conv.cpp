#include "kernels/conv.hpp"

#include <algorithm>

#include "base/forced_paths.hpp"
#include "kernels/conv/algorithms.hpp"
#include "kernels/conv/winograd_tiles.hpp"
#include "kernels/gemm/pack.hpp"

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

int64_t inputCount(const ConvShape& s) { return s.batch * product(s.window.input) * s.inChannels; }
int64_t outputCount(const ConvShape& s) {
  return s.batch * product(s.window.output) * s.outChannels;
}
int64_t filterCount(const ConvShape& s) {
  return product(s.window.taps) * (s.inChannels / s.groups) * s.outChannels;
}

bool hasNoTerms(const ConvShape& s) {
  return inputCount(s) == 0 || outputCount(s) == 0 || filterCount(s) == 0;
}

Kernel zeros(int64_t count, DType dtype) {
  return {[bytes = bytesOf(dtype, count)](const Call& call) {
    std::fill_n(call.out<std::byte>(0), bytes, std::byte{0});
  }};
}

int64_t lanesOf(DType dtype) {
  return withReal(dtype, []<class T>(T) { return gemm::tileShape<T>().lanes; });
}

int64_t pixels(const ConvShape& s) { return s.batch * product(s.window.output); }

MatmulShape pointwiseProduct(const ConvShape& s, Direction direction, const ConvOptions& options) {
  const int64_t in = s.inChannels, out = s.outChannels;
  if (direction == Direction::forward)
    return {{},           pixels(s),        out,
            in,           {in, 1},          {out, 1},
            {out, 1},     options.epilogue, options.bfloat16,
            options.dtype};
  return {{},           pixels(s),        in,
          out,          {out, 1},         {1, out},
          {in, 1},      options.epilogue, options.bfloat16,
          options.dtype};
}

bool usesWinograd(const ConvShape& s, const ConvOptions& options) {
  const Window& w = s.window;
  const bool applies =
      w.taps == Ints{3, 3} && w.strides == Ints{1, 1} && w.dilations == Ints{1, 1} && s.groups == 1;
  if (!options.winograd || !applies || options.dtype != DType::float32) return false;

  const auto tiles = static_cast<double>(tileCount(s.batch, w.output));
  const auto pairs = static_cast<double>(s.inChannels * s.outChannels);
  const auto channels = static_cast<double>(padded(s.inChannels) + padded(s.outChannels));
  return tiles * (kPlanes * pairs + kTileCost * channels) + kFilterCost * pairs < multiplyAdds(s) ||
         takenByForce(Path::winograd);
}

/// Whether an input gradient is faster with `thenOverlapAdd`, which fills its vectors and
/// multiplies no padding along the last axis.
bool overlapsAndAdds(const ConvShape& s, int64_t lanes) {
  const Window& w = s.window;
  const int64_t taps = w.taps.back();
  if (s.groups != 1 || taps == 1 || inputCount(withTapsAsChannels(s)) > 4 * outputCount(s))
    return false;
  // For a line, in multiply-adds of vectors. A tile of one vector takes as long as one of two.
  constexpr double kAddCost = 10, kLeastGain = 1.15;
  const auto vectors = [&](int64_t n) {
    return static_cast<double>(std::max<int64_t>(ceilDiv(n, lanes), 2));
  };
  const int64_t otherTaps = product(w.taps) / taps;
  const auto terms = static_cast<double>(otherTaps * s.outChannels * w.strides.back()) /
                     static_cast<double>(product(w.strides));
  const auto parts = static_cast<double>(w.output.back() * taps);
  const double direct = static_cast<double>(w.input.back() * taps) /
                        static_cast<double>(w.strides.back()) * terms * vectors(s.inChannels);
  const double products =
      static_cast<double>(w.output.back()) * terms * vectors(taps * s.inChannels);
  const double sums = parts * kAddCost * static_cast<double>(ceilDiv(s.inChannels, lanes));
  return kLeastGain * (products + sums) < direct || takenByForce(Path::overlaps);
}

/// Whether a filter gradient is faster with the input channels along its vectors.
bool hasFewOutputs(const ConvShape& s, int64_t lanes) {
  const Window& w = s.window;
  const auto cost = [=](int64_t rows, int64_t columns, const Ints& image) {
    return rows * std::max<int64_t>(ceilDiv(columns, lanes), 2) * product(image);
  };
  return s.groups == 1 && product(w.strides) == 1 &&
         (3 * cost(s.outChannels, s.inChannels, w.input) <
              2 * cost(s.inChannels, s.outChannels, w.output) ||
          takenByForce(Path::overlaps));
}

/// At a stride of 1, x and dy can change places. That turns the filter round, and transposes it.
template <class T>
Kernel swappedFilterGrad(const ConvShape& shape, const ConvOptions& options) {
  ConvShape s = shape;
  Window& w = s.window;
  std::swap(s.inChannels, s.outChannels);
  std::swap(w.input, w.output);
  for (size_t i = 0; i < w.taps.size(); ++i)
    w.padBefore[i] = (w.taps[i] - 1) * w.dilations[i] - w.padBefore[i];
  const Kernel swapped = directFilterGrad(s, options);
  const int64_t taps = product(w.taps), in = shape.inChannels, out = shape.outChannels;
  return {[=](const Call& call) {
            const void* const inputs[] = {call.inputs[1], call.inputs[0]};
            void* const turned = call.scratch + swapped.scratchBytes;
            swapped.run({inputs, &turned, call.scratch, call.pool});
            for (int64_t tap = 0; tap < taps; ++tap) {
              const T* from = static_cast<T*>(turned) + (taps - 1 - tap) * in * out;
              gemm::copyMatrix<T>({from, in, out, {1, in}}, call.out<T>(0) + tap * in * out, out);
            }
          },
          swapped.scratchBytes + filterCount(s) * sizeof(T)};
}

Kernel convolve(const ConvShape& shape, Direction direction, const ConvOptions& options);

Prepacked prepacked(const ConvShape& shape, Direction direction, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s)) return gemm::withCopiedOperand(convolve(s, direction, options), 0);
  if (isPointwise(s))
    return prepackedMatmul(pointwiseProduct(s, direction, options), options.threads);
  if (slidesInRegisters(s))
    return gemm::withCopiedOperand(convolve(s, direction, options),
                                   bytesOf(options.dtype, filterCount(s)));
  if (usesWinograd(s, options)) return prepackedWinograd(s, direction, options);
  if (options.bfloat16 && gainsByPairs(s, direction)) return pairedDirect(s, direction, options);
  if (direction == Direction::forward || !overlapsAndAdds(s, lanesOf(options.dtype)))
    return direct(s, direction, options);
  Prepacked first = prepacked(withTapsAsChannels(s), direction,
                              {.threads = options.threads, .dtype = options.dtype});
  first.kernel = thenOverlapAdd(std::move(first.kernel), s, options);
  return first;
}

Kernel convolve(const ConvShape& shape, Direction direction, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  if (hasNoTerms(s))
    return zeros(direction == Direction::forward ? outputCount(s) : inputCount(s), options.dtype);
  if (isPointwise(s)) return matmul(pointwiseProduct(s, direction, options), options.threads);
  if (slidesInRegisters(s)) return depthwise(s, direction, options);
  if (usesWinograd(s, options)) return winograd(s, direction, options);
  return gemm::packingEachRun(prepacked(s, direction, options), options.epilogue);
}

}  // namespace

Kernel conv(const ConvShape& shape, const ConvOptions& options) {
  return convolve(shape, Direction::forward, options);
}

Prepacked prepackedConv(const ConvShape& shape, const ConvOptions& options) {
  return prepacked(shape, Direction::forward, options);
}

Kernel convInputGrad(const ConvShape& shape, const ConvOptions& options) {
  return convolve(shape, Direction::backward, options);
}

Prepacked prepackedConvInputGrad(const ConvShape& shape, const ConvOptions& options) {
  return prepacked(shape, Direction::backward, options);
}

Kernel convFilterGrad(const ConvShape& shape, const ConvOptions& options) {
  const ConvShape s = withoutIdleAxes(shape);
  const int64_t in = s.inChannels, out = s.outChannels;
  if (hasNoTerms(s)) return zeros(filterCount(s), options.dtype);
  if (isPointwise(s)) {
    return matmul(
        {{}, in, out, pixels(s), {1, in}, {out, 1}, {out, 1}, {}, options.bfloat16, options.dtype},
        options.threads);
  }
  if (slidesInRegisters(s)) return depthwiseFilterGrad(s, options);
  if (usesWinograd(s, options)) return winogradFilterGrad(s, options.threads);
  if (options.bfloat16 && gainsByPairs(s, std::nullopt))
    return pairedFilterGrad(s, options.threads);
  if (!hasFewOutputs(s, lanesOf(options.dtype))) return directFilterGrad(s, options);
  return withReal(options.dtype, [&]<class T>(T) { return swappedFilterGrad<T>(s, options); });
}

}  // namespace regrad::kernels
