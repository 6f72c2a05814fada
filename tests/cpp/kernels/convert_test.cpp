#include "kernels/convert.hpp"

#include <bit>

#include "base/element.hpp"
#include "harness.hpp"
#include "kernels/packed_matmul.hpp"
#include "kernels/tile_program.hpp"

namespace regrad::kernels {
namespace {

/// Random bits, which cover every exponent, and numbers near the ranges of the small integers.
Floats hardValues() {
  Random random(1);
  Floats values = randomFloats(random, 3001, -127, 127);
  for (const float wide : randomFloats(random, 3000, -300, 300)) values.push_back(wide);
  for (int i = 0; i < 40000; ++i)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random()) & ~0xfffU));
  values.insert(values.end(), {kInf, -kInf, kNan, -0.0f, 65519, 65520, 0x1p31f});
  return values;
}

TEST(Convert, TilesStoreRoundAndLoadAsSingleElementsDo) {
  const Floats values = hardValues();
  const int64_t count = std::ssize(values);
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::int8, DType::uint8, DType::int32}) {
    SCOPED_TRACE(dtype_name(dtype));
    Bytes stored(regrad::bytesOf(dtype, count));
    std::vector<Expected> rounded;
    for (int64_t i = 0; i < count; ++i) {
      storeElement(dtype, stored.data(), i, values[i]);
      rounded.push_back({loadElement<double>(dtype, stored.data(), i)});
    }
    const TileProgram program{{count},
                              {{DType::float32, {1}}, {dtype, {1}}},
                              {},
                              {{Scalar::cast, {0}, dtype}},
                              {{0, dtype, {}}, {1, DType::float32, {}}, {2, DType::float32, {}}}};
    const Trial trial{{bytesOf(values), stored}, {std::ssize(stored), 4 * count, 4 * count}};
    checkKernel([&](int threads) { return tileProgram(program, threads); }, trial,
                [&](const std::vector<Bytes>& outputs) {
                  Floats written(count);
                  for (int64_t i = 0; i < count; ++i)
                    written[i] = loadElement<float>(dtype, outputs[0].data(), i);
                  EXPECT_TRUE(matches(bytesOf(written), rounded));
                  EXPECT_TRUE(matches(outputs[1], rounded));
                  EXPECT_TRUE(matches(outputs[2], rounded));
                });
  }
}

TEST(Convert, TilesLoadWithAnyStrideAndLength) {
  Random random(3);
  const Floats values = randomFloats(random, 100, 1, 127);
  for (const DType dtype :
       {DType::float16, DType::bfloat16, DType::int8, DType::uint8, DType::int32}) {
    SCOPED_TRACE(dtype_name(dtype));
    Bytes stored(regrad::bytesOf(dtype, std::ssize(values)));
    for (int64_t i = 0; i < std::ssize(values); ++i)
      storeElement(dtype, stored.data(), i, values[i]);
    for (const int64_t stride : {0, 1, 3}) {
      for (const int64_t count : {3, 4, 8, 11, 16, 33}) {
        std::vector<Expected> loaded(count);
        for (int64_t i = 0; i < count; ++i)
          loaded[i] = {loadElement<double>(dtype, stored.data(), i * stride)};
        const TileProgram program{{count}, {{dtype, {stride}}}, {}, {}, {{0, DType::float32, {}}}};
        expectOutputs([&](int threads) { return tileProgram(program, threads); }, {{stored}},
                      {loaded});
      }
    }
  }
}

void checkPacked(const PackedShape& s, Random& random) {
  const int64_t depth = s.blocks * s.blockSize;
  const int64_t zeroBytes = ceilDiv(s.blocks * s.bits, 8);
  Bytes codes(s.n * depth * s.bits / 8);
  Bytes zeros(s.n * zeroBytes);
  for (Bytes* bytes : {&codes, &zeros})
    std::ranges::generate(*bytes, [&] { return randomInt(random, 0, 255); });
  const Floats scales = randomFloats(random, s.n * s.blocks);
  const Floats x = randomFloats(random, s.rows * (s.transposed ? depth : s.n));
  const auto code = [&](const uint8_t* bytes, int64_t i) {
    return bytes[i * s.bits / 8] >> (i * s.bits % 8) & ((1 << s.bits) - 1);
  };
  std::vector<Expected> y(s.rows * (s.transposed ? s.n : depth), {0});
  forEachIndex({s.rows, s.n, depth}, [&](const Index& at, int64_t) {
    const int64_t block = at[2] / s.blockSize;
    const double w =
        (code(codes.data(), at[1] * depth + at[2]) - code(&zeros[at[1] * zeroBytes], block)) *
        double{scales[at[1] * s.blocks + block]};
    const int64_t alongN = at[0] * s.n + at[1];
    const int64_t alongDepth = at[0] * depth + at[2];
    const double term = w * x[s.transposed ? alongDepth : alongN];
    Expected& sum = y[s.transposed ? alongN : alongDepth];
    sum = {sum.value + term, sum.tolerance + 4 * kEpsilon * std::fabs(term)};
  });
  expectOutputs([&](int threads) { return packedMatmul(s, threads); },
                {{bytesOf(x), codes, bytesOf(scales), zeros}}, {y});
}

TEST(PackedMatmul, EqualsTheProductWithTheUnpackedMatrix) {
  Random random(2);
  for (const int bits : {2, 4, 8}) {
    for (const int64_t blockSize : {16, 64}) {
      for (const int64_t rows : {1, 5, 13}) {
        checkPacked({rows, 19, 3, blockSize, bits, PackedShape::Zeros::packed, true}, random);
        checkPacked({rows, 19, 3, blockSize, bits, PackedShape::Zeros::packed, false}, random);
      }
    }
  }
}

}  // namespace
}  // namespace regrad::kernels
