#include "kernels/pool.hpp"

#include <cmath>

#include "kernels/harness.hpp"

namespace regrad::kernels {
namespace {

std::vector<PoolShape> shapes() {
  // batch, channels, {input, output, taps, strides, dilations, padBefore}
  return {
      {2, 3, {{}, {}, {}, {}, {}, {}}},
      {2, 1, {{9}, {4}, {3}, {2}, {1}, {0}}},
      {1, 5, {{4}, {9}, {2}, {1}, {1}, {3}}},  // some windows are wholly outside
      {0, 5, {{4}, {2}, {2}, {2}, {1}, {0}}},
      {2, 5, {{0, 3}, {1, 2}, {2, 2}, {1, 1}, {1, 1}, {1, 0}}},
      {3, 35, {{23, 22}, {12, 11}, {3, 3}, {2, 2}, {1, 1}, {1, 1}}},
      {2, 16, {{11, 11}, {5, 5}, {2, 2}, {2, 2}, {1, 1}, {0, 0}}},
      {2, 9, {{7, 7}, {1, 1}, {7, 7}, {1, 1}, {1, 1}, {0, 0}}},
      {2, 7, {{5, 8, 9}, {3, 4, 3}, {2, 3, 2}, {2, 1, 3}, {1, 2, 3}, {1, -1, 2}}},
  };
}

/// Calls visit(element of y, element of x, position in x) for each tap, in order.
template <class Visit>
void forEachTap(const PoolShape& shape, Visit visit) {
  const Window& window = shape.window;
  const int64_t inputs = product(window.input);
  const int64_t outputs = product(window.output);
  forEachIndex(window.output, [&](const Index& output, int64_t to) {
    forEachIndex(window.taps, [&](const Index& tap, int64_t) {
      int64_t from = 0;
      for (size_t i = 0; i < window.input.size(); ++i) {
        const int64_t at =
            output[i] * window.strides[i] + tap[i] * window.dilations[i] - window.padBefore[i];
        if (at < 0 || at >= window.input[i]) return;
        from = from * window.input[i] + at;
      }
      forEachIndex({shape.batch, shape.channels}, [&](const Index& i, int64_t) {
        visit((i[0] * outputs + to) * shape.channels + i[1],
              (i[0] * inputs + from) * shape.channels + i[1], from);
      });
    });
  });
}

int64_t sizeOf(const PoolShape& shape, const Ints& spatial) {
  return shape.batch * product(spatial) * shape.channels;
}

TEST(Pool, MaxPoolTakesTheFirstMaximum) {
  const Floats choices{-kInf, -kInf, -kInf, -2, -2, -1, -1, 0, 1, 1, 2, 2, kInf, kNan};
  Random random(1);
  for (const PoolShape& shape : shapes()) {
    SCOPED_TRACE(toString(shape.window.input));
    Floats x(sizeOf(shape, shape.window.input));
    for (float& value : x) value = choices[randomInt(random, 0, std::ssize(choices) - 1)];
    const int64_t size = sizeOf(shape, shape.window.output);
    std::vector<Expected> y(size, {-kInf});
    std::vector<int32_t> positions(size);
    std::vector<bool> seen(size);
    forEachTap(shape, [&](int64_t to, int64_t from, int64_t position) {
      if (seen[to] && (std::isnan(y[to].value) || x[from] <= y[to].value)) return;
      seen[to] = true;
      y[to].value = x[from];
      positions[to] = static_cast<int32_t>(position);
    });
    expectOutputs([&](int) { return maxPool(shape, false); }, {{bytesOf(x)}}, {y});
    checkKernel([&](int) { return maxPool(shape, true); }, {{bytesOf(x)}, {4 * size, 4 * size}},
                [&](const std::vector<Bytes>& outputs) {
                  EXPECT_TRUE(matches(outputs[0], y));
                  EXPECT_EQ(valuesOf<int32_t>(outputs[1]), positions);
                });
  }
}

TEST(Pool, SumPoolAndItsGradient) {
  const auto add = [](Expected& sum, float term) {
    sum.value += term;
    sum.tolerance += 2 * kEpsilon * std::abs(term);
  };
  Random random(1);
  for (const PoolShape& shape : shapes()) {
    SCOPED_TRACE(toString(shape.window.input));
    const Floats x = randomFloats(random, sizeOf(shape, shape.window.input));
    const Floats dy = randomFloats(random, sizeOf(shape, shape.window.output));
    std::vector<Expected> y(dy.size());
    std::vector<Expected> dx(x.size());
    forEachTap(shape, [&](int64_t to, int64_t from, int64_t) {
      add(y[to], x[from]);
      add(dx[from], dy[to]);
    });
    expectOutputs([&](int) { return sumPool(shape); }, {{bytesOf(x)}}, {y});
    expectOutputs([&](int) { return sumPoolGrad(shape); }, {{bytesOf(dy)}}, {dx});
  }
}

}  // namespace
}  // namespace regrad::kernels
