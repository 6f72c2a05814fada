#include "kernels/statistics.hpp"

#include <cmath>

#include "kernels/harness.hpp"

namespace regrad::kernels {
namespace {

void checkMoments(int64_t outer, int64_t count, int64_t inner, const Floats& x) {
  SCOPED_TRACE(toString({outer, count, inner}));
  std::vector<Expected> means;
  std::vector<Expected> variances;
  forEachIndex({outer, inner}, [&](const Index& index, int64_t) {
    const auto at = [&](int64_t i) -> double {
      return x[(index[0] * count + i) * inner + index[1]];
    };
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < count; ++i) mean += at(i);
    mean /= static_cast<double>(count);
    for (int64_t i = 0; i < count; ++i) variance += (at(i) - mean) * (at(i) - mean);
    variance /= static_cast<double>(count);
    means.push_back({mean, kEpsilon * (std::abs(mean) + 2 * std::sqrt(variance))});
    variances.push_back({variance, 8 * kEpsilon * variance});
  });
  expectOutputs([&](int) { return moments(outer, count, inner); }, {{bytesOf(x)}},
                {means, variances});
}

TEST(Statistics, Moments) {
  Random random(1);
  for (const Ints& shape : std::vector<Ints>{{1, 1, 1},
                                             {2, 0, 3},
                                             {0, 4, 3},
                                             {300, 77, 1},
                                             {2, 30011, 1},
                                             {1, 9001, 3},
                                             {2, 3001, 24},
                                             {3, 1, 17},
                                             {1, 131, 1283}}) {
    for (const float mean : {0.0f, 1e4f}) {
      checkMoments(shape[0], shape[1], shape[2],
                   randomFloats(random, product(shape), mean - 1, mean + 1));
    }
  }
}

TEST(Statistics, ConstantsHaveNoVariance) {
  for (const int64_t inner : {1, 5}) checkMoments(1, 5000, inner, Floats(5000 * inner, 0.1f));
}

TEST(Statistics, AllFinite) {
  const auto expect = [](const Floats& x, bool finite) {
    checkKernel([&](int) { return allFinite(std::ssize(x)); }, {{bytesOf(x)}, {1}},
                [&](const std::vector<Bytes>& outputs) { EXPECT_EQ(outputs[0][0], finite); });
  };
  expect({}, true);
  for (const int64_t count : {1, 37, 50001}) {
    expect(Floats(count, 3e38f), true);
    for (const float bad : {kNan, kInf, -kInf}) {
      for (const int64_t at : {int64_t{0}, count / 2, count - 1}) {
        Floats x(count, 1);
        x[at] = bad;
        expect(x, false);
      }
    }
  }
}

}  // namespace
}  // namespace regrad::kernels
