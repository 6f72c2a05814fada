// bench_matmul [threads] [MxNxK ...]: the time of each product, and its share of the multiply-add
// peak. NT has b transposed and TN has a transposed.

#include "kernels/matmul.hpp"

#include <fmt/core.h>

#include <sstream>

#include "bench/measure.hpp"

namespace {

using namespace regrad;

struct Size {
  int64_t m, n, k, batch = 1;
};

constexpr Size kSizes[] = {
    {1024, 1024, 1024}, {1024, 384, 384},   {1024, 1536, 384},  {1024, 384, 1536},
    {384, 1536, 1024},  {1024, 16384, 256}, {1024, 256, 16384}, {64, 256, 784},
    {256, 784, 64},     {32, 512, 128},     {4096, 64, 64},     {64, 64, 4096},
    {4096, 64, 3},      {64, 3, 4096},      {4096, 1, 64},      {1024, 1, 1024},
    {1, 1024, 1024},    {4, 1024, 1024},    {8, 1024, 1024},    {128, 128, 32, 96},
    {128, 32, 128, 96},
};

kernels::MatmulShape shapeOf(const Size& size, bool transposeA, bool transposeB) {
  const auto [m, n, k, batch] = size;
  kernels::MatmulShape shape{{}, m, n, k, {k, 1}, {n, 1}, {n, 1}};
  if (transposeA) shape.aStrides = {1, m};
  if (transposeB) shape.bStrides = {1, k};
  if (batch > 1) {
    shape.batch = {batch};
    shape.aStrides.insert(shape.aStrides.begin(), m * k);
    shape.bStrides.insert(shape.bStrides.begin(), k * n);
    shape.cStrides.insert(shape.cStrides.begin(), m * n);
  }
  return shape;
}

std::vector<Size> sizesAmong(int argc, char** argv) {
  if (argc <= 2) return {std::begin(kSizes), std::end(kSizes)};
  std::vector<Size> sizes(argc - 2);
  for (int i = 2; i < argc; ++i) {
    Size& size = sizes[i - 2];
    char cross = 0;
    if (!(std::istringstream(argv[i]) >> size.m >> cross >> size.n >> cross >> size.k)) return {};
  }
  return sizes;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const bench::Options options(argc, argv);
  const std::vector<Size> sizes = sizesAmong(argc, argv);
  if (sizes.empty()) {
    fmt::print(stderr, "a size is written as 1024x384x1536\n");
    return 2;
  }
  ThreadPool pool(options.threads);
  fmt::print("{:<20}{:>18}{:>18}{:>18}{:>18}\n", "m x n x k", "NN", "NT", "TN", "prepacked");
  for (const Size& size : sizes) {
    const auto [m, n, k, batch] = size;
    const std::string name =
        fmt::format("{}{}x{}x{}", batch > 1 ? fmt::format("{} of ", batch) : "", m, n, k);
    const auto report = [&](const Kernel& kernel, int64_t bFloats) {
      const int64_t rows = size.batch * size.m;
      const auto timing = bench::measure(kernel, {rows * size.k, bFloats, rows * size.n}, pool);
      fmt::print("{:>10.1f} us {:>3.0f}%", timing.seconds * 1e6,
                 timing.percentOfPeak(static_cast<double>(rows * size.n * size.k)));
    };
    fmt::print("{:<20}", name);
    report(kernels::matmul(shapeOf(size, false, false), options.threads), batch * k * n);
    report(kernels::matmul(shapeOf(size, false, true), options.threads), batch * k * n);
    report(kernels::matmul(shapeOf(size, true, false), options.threads), batch * k * n);
    if (batch == 1) {
      const auto packed = kernels::prepackedMatmul(shapeOf(size, false, true), options.threads);
      report(packed.kernel, static_cast<int64_t>(packed.packedBytes / sizeof(float)));
    }
    fmt::print("\n");
  }
}
