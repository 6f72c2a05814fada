#include <numbers>

#include "onnx/lower/lowerings/fourier.hpp"
#include "onnx/lower/lowerings/windows.hpp"

namespace regrad::onnx {
namespace {

Dim sizeInput(const OnnxNode& node, size_t i) { return elementsOf(node.scalarInput(i))[0]; }

/// From a tensor whose last axis holds a real part, and perhaps an imaginary one.
Complex partsOf(Value x) {
  const int64_t count = x.dim(-1).get();
  require(count == 1 || count == 2, "the last axis must have 1 or 2 elements, not {}", count);
  const auto part = [&](int64_t i) { return squeeze(sliceAxis(widened(x), -1, i, 1), {-1}); };
  return {part(0), count == 2 ? part(1) : Value()};
}

Value interleaved(const Complex& x) {
  return concat({unsqueeze(x.real, {-1}), unsqueeze(x.imaginary, {-1})}, -1);
}

Value spectrumOf(const Complex& x, int64_t length, bool oneSided) {
  return interleaved(fourier(x, length, oneSided ? length / 2 + 1 : length, -1));
}

/// The real signal with this half of a spectrum. A bin whose mirror image is left out counts twice.
Value realSignalOf(const Complex& x, int64_t length) {
  const Value bin = iota(x.real.graph(), x.real.dim(-1));
  const auto count = [&](Value truth) { return cast(truth, x.real.dtype()); };
  const Value weight = count(2 * bin <= length) + count((bin > 0) & (2 * bin < length));
  const Complex whole{x.real * weight, x.imaginary ? x.imaginary * weight : Value()};
  return unsqueeze(fourier(whole, length, length, 1).real, {-1});
}

Value dft(const OnnxNode& node) {
  const Value input = node.input(0);
  requireRank("the input", input, 2);
  const int64_t given = node.input(2) ? sizeInput(node, 2).get() : -2;
  const int64_t axis = node.opset() < 20 ? node.axis(1) : normalizeAxis(given, input.rank());
  require(axis < input.rank() - 1, "the last axis holds real and imaginary parts, not a signal");
  const Complex x = partsOf(moveAxis(input, axis, -2));
  const bool oneSided = node.flag("onesided"), inverse = node.flag("inverse");
  const Dim whole = oneSided && inverse ? (input.dim(axis) - 1) * 2 : input.dim(axis);
  const int64_t length = (node.input(1) ? sizeInput(node, 1) : whole).get();

  const Value y = !inverse   ? spectrumOf(x, length, oneSided)
                  : oneSided ? realSignalOf(x, length) / length
                             : interleaved(fourier(x, length, length, 1)) / length;
  return cast(moveAxis(y, -2, axis), input.dtype());
}

Value stft(const OnnxNode& node) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Value signal = node.input(0).rank() == 2 ? unsqueeze(node.input(0), {2}) : node.input(0);
  requireRank("the signal", signal, 3, 3);
  const Value window = node.input(2);
  if (window) requireRank("the window", window, 1, 1);
  const int64_t length = (node.input(3) ? sizeInput(node, 3)
                          : window      ? window.dim(0)
                                        : signal.dim(1))
                             .get();
  const int64_t step = sizeInput(node, 1).get();
  require(step > 0, "frame_step must be positive, not {}", step);

  const Dim frames =
      maxDim(floorDiv(requireFits(signal.dim(1), length, "a frame") - length, step) + 1, 0);
  const Value samples = iota(node.graph(), frames, 0, 2) * step + iota(node.graph(), length, 1, 2);
  const auto framed = [&](Value part) {
    if (!part) return part;
    const Value cut = take(part, samples, 1);
    return window ? cut * widened(expectShape(window, {length}, "the window")) : cut;
  };
  const Complex x = partsOf(signal);
  const bool oneSided = node.flag("onesided", true);
  return cast(spectrumOf({framed(x.real), framed(x.imaginary)}, length, oneSided), signal.dtype());
}

/// a - b cos t + c cos 2t, as t goes once round.
Value cosineWindow(const OnnxNode& node, double a, double b, double c = 0) {
  const Dim size = sizeInput(node, 0);
  const Value n = cast(iota(node.graph(), size), DType::float64);
  const Value period = numberLike(n, node.flag("periodic", true) ? size : size - 1);
  const Value t = 2 * std::numbers::pi * n / period;
  return cast(a - b * cos(t) + c * cos(2 * t), node.dtype("output_datatype", DType::float32));
}

Value hann(const OnnxNode& node) { return cosineWindow(node, 0.5, 0.5); }

Value hamming(const OnnxNode& node) {
  if (node.opset() < 29) return cosineWindow(node, 25.0 / 46, 21.0 / 46);
  return cosineWindow(node, node.real("alpha", 0.54F), node.real("beta", 0.46F));
}

Value blackman(const OnnxNode& node) { return cosineWindow(node, 0.42, 0.5, 0.08); }

/// Triangles whose corners are evenly spaced in mels, log(1 + f / 700), and rounded down to bins.
Value melWeights(const OnnxNode& node) {
  const auto number = [&](size_t i) { return cast(node.scalarInput(i), DType::float64); };
  const Dim filters = sizeInput(node, 0);
  const Value low = log1p(number(3) / 700);
  const Value step = (log1p(number(4) / 700) - low) / (number(0) + 2);
  const auto corner = [&](int offset) {
    const Value mels = low + step * cast(iota(node.graph(), filters) + offset, DType::float64);
    return floor((number(1) + 1) * (700 * expm1(mels)) / number(2));
  };
  const Dim bins = floorDiv(sizeInput(node, 1), 2) + 1;
  const Value bin = cast(iota(node.graph(), bins, 0, 2), DType::float64);
  const Value peak = corner(1);
  const Value reach = select(bin < peak, peak - corner(0), corner(2) - peak);
  const Value weights = relu(1 - abs(bin - peak) / maximum(reach, 1));
  return cast(weights, node.dtype("output_datatype", DType::float32));
}

constexpr std::string_view kWindow = "index | output_datatype: numbers bf16";

constexpr Op kOps[] = {
    {"DFT", 17, dft, "T index? int64?@20 | T: floats bf16", "axis:int<20 inverse:int onesided:int"},
    {"STFT", 17, stft, "T I T? I? | T: floats bf16 | I: index", "onesided:int"},
    {"HannWindow", 17, hann, kWindow, "periodic:int output_datatype:int"},
    {"HammingWindow", 17, hamming, kWindow,
     "periodic:int output_datatype:int alpha:float@29 beta:float@29"},
    {"BlackmanWindow", 17, blackman, kWindow, "periodic:int output_datatype:int"},
    {"MelWeightMatrix", 17, melWeights,
     "I I I T T | I: index | T: floats bf16 | output_datatype: numbers bf16",
     "output_datatype:int"},
};

}  // namespace

OpTable signalOps() { return kOps; }

}  // namespace regrad::onnx
