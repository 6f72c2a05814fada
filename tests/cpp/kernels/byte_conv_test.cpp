#include "kernels/byte_conv.hpp"

#include "harness.hpp"

namespace regrad::kernels {
namespace {

/// Codes from `least` to `greatest`, whatever their type.
struct Span {
  int least, greatest;

  Bytes draw(Random& random, int64_t count) const {
    Bytes codes(count);
    std::ranges::generate(codes, [&] { return randomInt(random, least, greatest); });
    return codes;
  }
};

struct Spans {
  Span x{0, 255}, xZero{0, 255}, w{0, 255}, wZero{0, 255};
};

ByteConvShape shapeOf(int64_t in, int64_t out, const Ints& input, const Ints& taps,
                      int64_t stride = 1, int64_t dilation = 1, int64_t padding = 1) {
  const size_t rank = input.size();
  Window w{input, {}, taps, Ints(rank, stride), Ints(rank, dilation), Ints(rank, padding)};
  for (size_t i = 0; i < rank; ++i)
    w.output.push_back((input[i] + 2 * padding - (taps[i] - 1) * dilation - 1) / stride + 1);
  return {{2, in, out, 1, w}, in * product(taps), product(taps), false, true, true};
}

void checkBytes(const ByteConvShape& s, const Spans& spans = {}) {
  Random random(s.inChannels);
  const Window& window = s.window;
  const int64_t inputs = product(window.input), outputs = product(window.output);
  const Bytes x = spans.x.draw(random, s.batch * inputs * s.inChannels);
  const Bytes w = spans.w.draw(random, s.outChannels * s.outStride);
  const Bytes xZero = spans.xZero.draw(random, 1);
  const Bytes wZero = spans.wZero.draw(random, s.zeroPerChannel ? s.outChannels : 1);
  const auto number = [](uint8_t code, bool isSigned) {
    return isSigned ? (code ^ 0x80) - 128 : code;
  };
  std::vector<int32_t> y(s.batch * outputs * s.outChannels);
  forEachIndex(window.output, [&](const Index& out, int64_t to) {
    forEachIndex(window.taps, [&](const Index& tap, int64_t t) {
      int64_t from = 0;
      for (size_t axis = 0; axis < window.input.size(); ++axis) {
        const int64_t at = out[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                           window.padBefore[axis];
        if (at < 0 || at >= window.input[axis]) return;
        from = from * window.input[axis] + at;
      }
      forEachIndex({s.batch, s.outChannels, s.inChannels}, [&](const Index& i, int64_t) {
        y[(i[0] * outputs + to) * s.outChannels + i[1]] +=
            (number(x[(i[0] * inputs + from) * s.inChannels + i[2]], s.xIsSigned) -
             number(xZero[0], s.xIsSigned)) *
            (number(w[i[1] * s.outStride + i[2] * s.inStride + t], s.wIsSigned) -
             number(wZero[s.zeroPerChannel ? i[1] : 0], s.wIsSigned));
      });
    });
  });
  const Bytes expected = s.givesFloats ? bytesOf(Floats(y.begin(), y.end())) : bytesOf(y);
  checkKernel([&](int threads) { return byteConv(s, threads); },
              {{x, w, xZero, wZero}, {std::ssize(expected)}},
              [&](const std::vector<Bytes>& results) { EXPECT_TRUE(results[0] == expected); });
}

TEST(ByteConv, IsExactForEachWindowAndSign) {
  for (ByteConvShape s :
       {shapeOf(3, 5, {9, 8}, {7, 7}, 2, 1, 3), shapeOf(18, 70, {5, 7}, {3, 3}),
        shapeOf(16, 16, {3}, {3}), shapeOf(17, 16, {2, 3, 10}, {2, 1, 3}),
        shapeOf(36, 9, {8, 9}, {2, 3}, 1, 2, 0), shapeOf(8, 3, {7}, {2}, 3, 1, -1),
        shapeOf(5, 2, {1, 1}, {1, 1}, 1, 1, 2), shapeOf(41, 33, {70}, {1}, 1, 1, 0)}) {
    for (const int kind : {0, 1, 2, 3}) {
      s.xIsSigned = s.givesFloats = kind % 2 == 1;
      s.wIsSigned = s.zeroPerChannel = kind / 2 == 1;
      checkBytes(s);
      checkBytes(s, {.w = s.wIsSigned ? Span{-64, 64} : Span{64, 192}});
      checkBytes(s, {.w = s.wIsSigned ? Span{-40, 45} : Span{88, 173}});
    }
  }
}

TEST(ByteConv, NeverSaturates) {
  for (const int w : {-128, -65, -64, -33, -32, 32, 33, 64, 65, 127}) {
    checkBytes(shapeOf(8, 3, {4}, {1}), {{255, 255}, {0, 0}, {w, w}, {0, 0}});
  }
}

// About the depths to which Winograd is exact, with zeros of w and without.
TEST(ByteConv, IsExactForTheGreatestSums) {
  for (const int64_t channels : {456, 460, 912, 916}) {
    for (const int zero : {0, 127}) {
      checkBytes(shapeOf(channels, 16, {3, 6}, {3, 3}, 1, 1, 0),
                 {{255, 255}, {0, 0}, {-128, -128}, {zero, zero}});
    }
  }
}

}  // namespace
}  // namespace regrad::kernels
