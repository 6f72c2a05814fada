#include "kernels/rounded_matmul.hpp"

#include <cmath>
#include <numeric>

#include "harness.hpp"

namespace regrad::kernels {
namespace {

using enum PackedShape::Zeros;

TEST(RoundBlocks, TakesTheGreatestMagnitudeTo127) {
  Random random(1);
  for (const int64_t size : {16, 32, 256}) {
    Floats x = randomFloats(random, 5 * size);
    std::fill_n(x.begin(), size, 0);
    x[size + 3] = kNan;
    const auto check = [&](const std::vector<Bytes>& outputs) {
      const std::vector<int8_t> codes = valuesOf<int8_t>(outputs[0]);
      const Floats steps = valuesOf(outputs[1]), sums = valuesOf(outputs[2]);
      EXPECT_TRUE(std::isnan(steps[1]));
      for (const int64_t block : {0, 2, 3, 4}) {
        int sum = 0, most = 0;
        for (int64_t i = block * size; i < (block + 1) * size; ++i) {
          EXPECT_NEAR(codes[i] * steps[block], x[i], 0.5001 * steps[block]);
          sum += codes[i];
          most = std::max(most, std::abs(codes[i]));
        }
        EXPECT_EQ(most, block == 0 ? 0 : 127);
        EXPECT_EQ(sums[block], static_cast<float>(sum) * steps[block]);
      }
    };
    checkKernel([&](int) { return roundBlocks(5, size); }, {{bytesOf(x)}, {5 * size, 20, 20}},
                check);
  }
}

/// With `extreme`, all codes are the greatest, at which a sum in 16 bits would saturate first.
void checkRounded(const PackedShape& s, Random& random, bool extreme = false) {
  const int64_t depth = s.depth();
  Bytes codes(s.n * s.rowBytes()), zeros(s.n * s.zeroBytes());
  std::ranges::generate(codes, [&] { return extreme ? 255 : randomInt(random, 0, 255); });
  std::ranges::generate(zeros, [&] { return randomInt(random, 0, 255); });
  const Floats realZeros = randomFloats(random, s.n * s.blocks, 0, 3);
  if (s.zeros == real) zeros = bytesOf(realZeros);
  std::vector<int8_t> x(s.rows * depth);
  std::ranges::generate(x, [&] { return extreme ? -127 : randomInt(random, -127, 127); });
  Floats scales = randomFloats(random, s.n * s.blocks), sums;
  if (s.n > 2) scales[2 * s.blocks] = kNan;  // which must not reach the column before
  const Floats steps = randomFloats(random, s.rows * s.blocks);
  for (auto at = x.begin(); const float step : steps) {
    sums.push_back(step * static_cast<float>(std::accumulate(at, at + s.blockSize, 0)));
    at += s.blockSize;
  }

  const auto code = [&](const uint8_t* bytes, int64_t i) -> double {
    return bytes[i * s.bits / 8] >> (i * s.bits % 8) & ((1 << s.bits) - 1);
  };
  std::vector<Expected> y(s.rows * s.n, {0});
  forEachIndex({s.rows, s.n, depth}, [&](const Index& at, int64_t) {
    const int64_t block = at[2] / s.blockSize;
    const double zero = s.zeros == middle ? 1 << (s.bits - 1)
                        : s.zeros == real ? realZeros[at[1] * s.blocks + block]
                                          : code(&zeros[at[1] * s.zeroBytes()], block);
    const double own = code(codes.data(), at[1] * depth + at[2]);
    const double factor = double{scales[at[1] * s.blocks + block]} *
                          steps[at[0] * s.blocks + block] * x[at[0] * depth + at[2]];
    Expected& sum = y[at[0] * s.n + at[1]];
    sum.value += (own - zero) * factor;
    sum.tolerance += 4 * kEpsilon * (own + zero) * std::fabs(factor);
  });
  expectOutputs([&](int threads) { return roundedMatmul(s, threads); },
                {{bytesOf(x), bytesOf(steps), bytesOf(sums), codes, bytesOf(scales), zeros}}, {y});
}

TEST(RoundedMatmul, EqualsTheProductOfTheUnpackedOperands) {
  Random random(2);
  for (const int bits : {2, 4, 8}) {
    for (const int64_t rows : {1, 3, 9}) {
      for (const auto zeros : {middle, packed, real}) {
        checkRounded({rows, 1, 1, 16, bits, zeros, true}, random);
        checkRounded({rows, 53, 19, 16, bits, zeros, true}, random);
        checkRounded({rows, 77, 3, 32, bits, zeros, true}, random);
        checkRounded({rows, 19, 2, 256, bits, zeros, true}, random);
      }
    }
  }
}

TEST(RoundedMatmul, NeverSaturates) {
  Random random(3);
  for (const int bits : {2, 4, 8}) {
    for (const int64_t rows : {1, 9})
      checkRounded({rows, 5, 2, 128, bits, middle, true}, random, true);
  }
}

}  // namespace
}  // namespace regrad::kernels
