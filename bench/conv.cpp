// bench_conv [threads] [filter]: the time of each convolution and of its gradients, and their share
// of the multiply-add peak. The direct algorithm's multiply-adds are counted, so Winograd's can
// pass 100%. It gets a second row wherever it is chosen.

#include "kernels/conv.hpp"

#include <fmt/core.h>

#include "bench/measure.hpp"

namespace {

using namespace regrad;

struct Layer {
  const char* model;
  int64_t batch, side, in, out, taps, stride = 1, pad = taps / 2, groups = 1;
};

constexpr Layer kLayers[] = {
    {"cnn", 64, 28, 1, 32, 3, 1, 0},
    {"cnn", 64, 13, 32, 64, 3, 1, 0},
    {"resnet", 8, 224, 3, 64, 7, 2},
    {"resnet", 8, 56, 64, 64, 3},
    {"resnet", 8, 56, 64, 128, 3, 2},
    {"resnet", 8, 56, 64, 128, 1, 2},
    {"resnet", 8, 28, 128, 128, 3},
    {"resnet", 8, 28, 128, 256, 3, 2},
    {"resnet", 8, 14, 256, 256, 3},
    {"resnet", 8, 14, 256, 512, 3, 2},
    {"resnet", 8, 14, 256, 512, 1, 2},
    {"resnet", 8, 7, 512, 512, 3},
    {"inference", 1, 56, 64, 64, 3},
    {"inference", 1, 14, 256, 256, 3},
    {"inference", 1, 7, 512, 512, 3},
    {"mobilenet", 8, 224, 3, 32, 3, 2},
    {"mobilenet", 8, 112, 32, 32, 3, 1, 1, 32},
    {"mobilenet", 8, 112, 32, 16, 1},
    {"mobilenet", 8, 112, 16, 96, 1},
    {"mobilenet", 8, 112, 96, 96, 3, 2, 1, 96},
    {"mobilenet", 8, 56, 24, 144, 1},
    {"mobilenet", 8, 56, 144, 144, 3, 1, 1, 144},
    {"mobilenet", 8, 56, 144, 24, 1},
    {"mobilenet", 8, 28, 192, 192, 3, 1, 1, 192},
    {"mobilenet", 8, 14, 64, 384, 1},
    {"mobilenet", 8, 14, 576, 576, 3, 1, 1, 576},
    {"mobilenet", 8, 7, 960, 960, 3, 1, 1, 960},
    {"mobilenet", 8, 7, 960, 160, 1},
    {"unet", 4, 128, 3, 16, 3},
    {"unet", 4, 64, 16, 32, 3},
    {"unet", 4, 32, 32, 64, 3},
    {"unet", 4, 64, 96, 32, 3},
    {"unet", 4, 128, 48, 16, 3},
    {"unet", 4, 128, 16, 1, 1},
};

ConvShape shapeOf(const Layer& layer) {
  const auto both = [](int64_t size) { return Ints{size, size}; };
  const int64_t output = (layer.side + 2 * layer.pad - layer.taps) / layer.stride + 1;
  return {layer.batch, layer.in, layer.out, layer.groups,
          Window{both(layer.side), both(output), both(layer.taps), both(layer.stride), both(1),
                 both(layer.pad)}};
}

void report(const std::string& name, const ConvShape& s, bool winograd, ThreadPool& pool) {
  const int64_t pixels = s.batch * product(s.window.output);
  const int64_t x = s.batch * product(s.window.input) * s.inChannels;
  const int64_t filter = product(s.window.taps) * s.inChannels / s.groups * s.outChannels;
  const int64_t y = pixels * s.outChannels;
  const auto column = [&](const Kernel& kernel, const std::array<int64_t, 3>& floats) {
    const bench::Timing timing = bench::measure(kernel, floats, pool);
    fmt::print("{:>9.3f} ms {:>3.0f}%", timing.seconds * 1e3,
               timing.percentOfPeak(static_cast<double>(pixels * filter)));
  };
  const kernels::ConvOptions options{pool.size(), winograd};
  fmt::print("{:<46}", name);
  column(kernels::conv(s, options), {x, filter, y});
  column(kernels::convInputGrad(s, options), {y, filter, x});
  column(kernels::convFilterGrad(s, options), {x, y, filter});
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const bench::Options options(argc, argv);
  ThreadPool pool(options.threads);
  fmt::print("{:<46}{:>17}{:>17}{:>17}\n", "layer", "forward", "input grad", "filter grad");
  for (const Layer& layer : kLayers) {
    const ConvShape shape = shapeOf(layer);
    const auto format = [&](bool winograd) {
      return kernels::prepackedConv(shape, {1, winograd}).format;
    };
    for (const bool winograd : {false, true}) {
      if (winograd && format(true) == format(false)) continue;
      const char* kind = winograd ? "winograd " : layer.groups > 1 ? "depthwise " : "";
      const std::string name =
          fmt::format("{0} {1}{2}x{3}x{3} {4}->{5} {6}x{6}/{7}", layer.model, kind, layer.batch,
                      layer.side, layer.in, layer.out, layer.taps, layer.stride);
      if (options.selects(name)) report(name, shape, winograd, pool);
    }
  }
}
