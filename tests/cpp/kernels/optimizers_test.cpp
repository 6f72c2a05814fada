#include "kernels/optimizers.hpp"

#include <cmath>

#include "kernels/harness.hpp"

namespace regrad::kernels {
namespace {

constexpr int64_t kCounts[] = {0, 1, 37, 40003};

/// For values and terms of about 1 at most.
Expected near(double value) { return {value, 2 * kEpsilon}; }

TEST(Optimizers, Adam) {
  Random random(1);
  const Floats c{0.9f, 0.1f, 0.99f, 0.01f, 0.999f, 0.02f, 1e-3f};
  for (const int64_t count : kCounts) {
    const Floats w = randomFloats(random, count);
    const Floats m = randomFloats(random, count);
    const Floats v = randomFloats(random, count, 0.01f, 1);
    const Floats g = randomFloats(random, count);
    std::vector<std::vector<Expected>> expected(3);
    for (int64_t i = 0; i < count; ++i) {
      const double newM = double{c[0]} * m[i] + double{c[1]} * g[i];
      const double newV = double{c[2]} * v[i] + double{c[3]} * g[i] * g[i];
      expected[0].push_back(near(double{c[4]} * w[i] - c[5] * newM / (std::sqrt(newV) + c[6])));
      expected[1].push_back(near(newM));
      expected[2].push_back(near(newV));
    }
    Trial trial{{bytesOf(w), bytesOf(m), bytesOf(v), bytesOf(g), bytesOf(c)}};
    expectOutputs([&](int) { return adamUpdate(count); }, trial, expected);
    trial.aliases = {{0, 0}, {1, 1}, {2, 2}};
    expectOutputs([&](int) { return adamUpdate(count); }, trial, expected);
  }
}

TEST(Optimizers, Momentum) {
  Random random(1);
  const Floats c{0.01f, 0.9f, 0.8f, 0.1f, 0.05f};
  for (const int64_t count : kCounts) {
    const Floats w = randomFloats(random, count);
    const Floats m = randomFloats(random, count);
    const Floats g = randomFloats(random, count);
    std::vector<std::vector<Expected>> expected(2);
    for (int64_t i = 0; i < count; ++i) {
      const double d = g[i] + double{c[0]} * w[i];
      const double newM = double{c[1]} * m[i] + c[2] * d;
      expected[0].push_back(near(w[i] - (c[3] * newM + c[4] * d)));
      expected[1].push_back(near(newM));
    }
    Trial trial{{bytesOf(w), bytesOf(m), bytesOf(g), bytesOf(c)}};
    expectOutputs([&](int) { return momentumUpdate(count); }, trial, expected);
    trial.aliases = {{0, 0}, {1, 1}};
    expectOutputs([&](int) { return momentumUpdate(count); }, trial, expected);
  }
}

}  // namespace
}  // namespace regrad::kernels
