#include "kernels/conv.hpp"

#include "contractions/harness.hpp"

namespace regrad::kernels {
namespace {

struct Axis {
  int64_t input, taps, padBefore = 0, padAfter = 0, stride = 1, dilation = 1;
};

struct Layer {
  const char* name;
  int64_t batch, in, out, groups;
  std::vector<Axis> axes;
};

ConvShape shapeOf(const Layer& layer) {
  ConvShape shape{layer.batch, layer.in, layer.out, layer.groups};
  Window& w = shape.window;
  for (const Axis& axis : layer.axes) {
    const int64_t span = (axis.taps - 1) * axis.dilation + 1;
    const int64_t room = axis.input + axis.padBefore + axis.padAfter - span;
    w.input.push_back(axis.input);
    w.output.push_back(room < 0 ? 0 : room / axis.stride + 1);
    w.taps.push_back(axis.taps);
    w.strides.push_back(axis.stride);
    w.dilations.push_back(axis.dilation);
    w.padBefore.push_back(axis.padBefore);
  }
  return shape;
}

/// Calls visit(x, filter, y) with the three positions of each product in the definition.
template <class Visit>
void forEachTerm(const ConvShape& s, Visit visit) {
  const Window& w = s.window;
  const int64_t in = s.inChannels / s.groups, out = s.outChannels / s.groups;
  const int64_t outputs = product(w.output);
  for (int64_t image = 0; image < s.batch; ++image) {
    forEachIndex(w.output, [&](const Index& o, int64_t pixel) {
      forEachIndex(w.taps, [&](const Index& t, int64_t tap) {
        int64_t source = image;
        for (size_t i = 0; i < w.taps.size(); ++i) {
          const int64_t at = o[i] * w.strides[i] + t[i] * w.dilations[i] - w.padBefore[i];
          if (at < 0 || at >= w.input[i]) return;
          source = source * w.input[i] + at;
        }
        for (int64_t c = 0; c < s.inChannels; ++c) {
          const int64_t row = (tap * in + c % in) * s.outChannels, first = c / in * out;
          for (int64_t k = first; k < first + out; ++k) {
            visit(source * s.inChannels + c, row + k,
                  (image * outputs + pixel) * s.outChannels + k);
          }
        }
      });
    });
  }
}

Expected zeros(const auto& like) {
  Expected expected(std::ssize(like));
  for (int64_t i = 0; i < expected.size(); ++i) expected.clear(i);
  return expected;
}

template <class T = float>
void checkLayer(const Layer& layer, bool winograd, double tolerance, bool bfloat16 = false) {
  const ConvShape s = shapeOf(layer);
  const auto x = randomReals<T>(s.batch * product(s.window.input) * s.inChannels, 1, bfloat16);
  const auto w =
      randomReals<T>(product(s.window.taps) * layer.in / s.groups * layer.out, 2, bfloat16);
  const auto dy = randomReals<T>(s.batch * product(s.window.output) * s.outChannels, 3, bfloat16);
  Expected y = zeros(dy), dx = zeros(x), dw = zeros(w);
  forEachTerm(s, [&](int64_t inX, int64_t inW, int64_t inY) {
    y.add(inY, x[inX], w[inW]);
    dx.add(inX, dy[inY], w[inW]);
    dw.add(inW, x[inX], dy[inY]);
  });

  const auto bound = [&](auto make) {
    return [&, make](int threads) {
      return make(s, {threads, winograd, {}, bfloat16, dtype_of<T>()});
    };
  };
  {
    SCOPED_TRACE("forward");
    check({bound(conv), bound(prepackedConv)}, x, w, y, tolerance);
  }
  {
    SCOPED_TRACE("input gradient");
    check({bound(convInputGrad), bound(prepackedConvInputGrad)}, dy, w, dx, tolerance);
  }
  SCOPED_TRACE("filter gradient");
  check({bound(convFilterGrad)}, x, dy, dw, tolerance);
}

std::vector<Layer> directLayers() {
  return {
      {"EmptyBatch", 0, 3, 4, 1, {{5, 3}, {5, 3}}},
      {"EmptyOutput", 2, 3, 4, 1, {{2, 3}, {5, 3}}},
      {"OnlyPadding", 2, 3, 4, 1, {{0, 1, 1, 1}}},
      {"NoInputChannels", 2, 0, 4, 1, {{5, 3}}},
      {"NoAxes", 5, 6, 4, 2, {}},
      {"Pointwise", 3, 20, 35, 1, {{9, 1}, {7, 1}}},
      {"PointwiseStrided", 3, 64, 35, 1, {{9, 1, 0, 0, 2}, {8, 1, 0, 0, 2}}},
      {"PointwisePadded", 2, 5, 6, 1, {{4, 1, 1, 2}, {4, 1, -1, 1}}},
      {"LongLine", 2, 5, 9, 1, {{1, 1}, {3001, 5, 2, 2}}},
      {"Unpadded", 5, 1, 32, 1, {{28, 3}, {28, 3}}},
      {"Padded", 3, 17, 19, 1, {{13, 3, 1, 1}, {11, 3, 1, 1}}},
      {"Stem", 2, 3, 24, 1, {{61, 7, 3, 3, 2}, {50, 7, 3, 3, 2}}},
      {"StemOfWholeVectors", 1, 3, 32, 1, {{21, 3, 1, 1, 2}, {20, 3, 1, 1, 2}}},
      {"Upsampling", 2, 3, 24, 1, {{18, 4, 1, 1, 2}, {23, 4, 1, 2, 2}}},
      {"MostlyBorder", 5, 20, 50, 1, {{14, 5}, {14, 5}}},
      {"LongTapsWithGaps", 2, 2, 40, 1, {{700, 9, -3, 7, 4, 2}}},
      {"FewOutputs", 2, 32, 2, 1, {{15, 3, 1, 1}, {14, 3, 1, 1}}},
      {"FewOutputsOfWideTaps", 2, 19, 3, 1, {{30, 5, 9, -1, 1, 2}, {41, 7}}},
      {"DeepStrided", 7, 128, 200, 1, {{7, 3, 1, 1, 2}, {6, 3, 1, 1, 2}}},
      {"StrideBeyondTaps", 2, 4, 5, 1, {{17, 2, 0, 0, 3}, {2, 1, 1, 1, 5}}},
      {"StridedAndDilated", 2, 6, 7, 1, {{40, 3, 2, 5, 2, 2}, {37, 4, 3, 0, 3, 2}}},
      {"Cropped", 2, 4, 5, 1, {{12, 3, -2, -1}, {13, 2, -3, 0, 2}}},
      {"PaddingBeyondTaps", 2, 4, 5, 1, {{5, 2, 4, 6}, {6, 3, 5, -2, 2}}},
      {"Volume", 2, 3, 10, 1, {{9, 3, 1, 1, 2}, {18, 2, 0, 1}, {17, 3, 2, 2, 1, 2}}},
      {"FourAxes", 1, 2, 3, 1, {{4, 2}, {3, 2, 1, 0}, {5, 3, 1, 1, 2}, {4, 1}}},
      {"Groups", 2, 12, 51, 3, {{10, 3, 1, 1}, {9, 3, 1, 1, 2}}},
      {"WideGroups", 4, 36, 44, 2, {{10, 3, 1, 1}, {9, 2, 1, 0, 2}}},
      {"WideAndEven", 2, 70, 18, 1, {{11, 3, 1, 1, 2}, {9, 5, 2, 2}}},
      {"NarrowGroups", 2, 32, 6, 2, {{6, 3, 1, 1}, {5, 3, 1, 1}}},
      {"Depthwise", 3, 61, 61, 61, {{40, 3, 1, 1}, {37, 3, 1, 1}}},
      {"DepthwiseStrided", 9, 48, 48, 48, {{15, 5, 2, 2, 2}, {14, 3, 0, 1, 2}}},
      {"DepthwiseFive", 2, 150, 150, 150, {{19, 5, 2, 2}, {27, 5, 2, 2}}},
      {"DepthwiseFiveStrided", 2, 20, 20, 20, {{18, 3, 1, 1, 2}, {45, 5, 1, 2, 2}}},
      {"DepthwiseSeven", 1, 33, 33, 33, {{9, 7, 3, 3}, {30, 7, 6, 0}}},
      {"DepthwiseOddPadding", 2, 16, 16, 16, {{21, 2, -1, 3, 2, 2}, {41, 3, 3, 4, 2}}},
      {"DepthwiseLine", 3, 24, 24, 24, {{500, 3, 2, 0}}},
      {"DepthwiseDilated", 2, 24, 24, 24, {{12, 3, 2, 2, 1, 2}, {13, 3, 2, 2, 1, 2}}},
      {"DepthwiseWithEmptyPhases", 2, 8, 8, 8, {{9, 1, 0, 0, 2}}},
      {"DepthwiseMultiplier", 2, 5, 15, 5, {{8, 3, 1, 1}, {8, 3, 1, 1}}},
  };
}

std::vector<Layer> winogradLayers() {
  return {
      {"WholeTiles", 2, 16, 16, 1, {{16, 3, 1, 1}, {20, 3, 1, 1}}},
      {"PartialTiles", 3, 32, 48, 1, {{13, 3, 1, 1}, {14, 3, 1, 1}}},
      {"Unpadded", 4, 32, 64, 1, {{13, 3}, {13, 3}}},
      {"UnpaddedInBlocks", 19, 141, 90, 1, {{10, 3}, {7, 3, 0, -1}}},
      {"UnevenPadding", 2, 32, 16, 1, {{15, 3, 9, 0}, {22, 3, -2, 3}}},
      {"OddChannels", 4, 45, 23, 1, {{19, 3, 1, 1}, {23, 3, 1, 1}}},
      {"OddChannelsInBlocks", 2, 141, 70, 1, {{17, 3, 1, 1}, {18, 3, 1, 1}}},
      {"ManyTiles", 3, 16, 80, 1, {{37, 3, 1, 1}, {42, 3, 1, 1}}},
      {"DeepWithFewTiles", 5, 208, 144, 1, {{7, 3, 1, 1}, {7, 3, 1, 1}}},
  };
}

std::string nameOf(const testing::TestParamInfo<Layer>& info) { return info.param.name; }

class DirectConv : public testing::TestWithParam<Layer> {};
TEST_P(DirectConv, MatchesPlainLoops) {
  checkLayer(GetParam(), false, kDirectTolerance<float>);
  SCOPED_TRACE("bfloat16");
  checkLayer(GetParam(), false, kDirectTolerance<float>, true);
}
TEST_P(DirectConv, MatchesPlainLoopsInFloat64) {
  checkLayer<double>(GetParam(), true, kDirectTolerance<double>);
}
INSTANTIATE_TEST_SUITE_P(, DirectConv, testing::ValuesIn(directLayers()), nameOf);

/// The transforms scale the terms up before they cancel, which costs about one digit.
constexpr double kWinogradTolerance = 3e-5;

class WinogradConv : public testing::TestWithParam<Layer> {};
TEST_P(WinogradConv, MatchesPlainLoops) {
  ASSERT_TRUE(prepackedConv(shapeOf(GetParam()), {1, true}).format.starts_with("winograd"));
  checkLayer(GetParam(), true, kWinogradTolerance);
}
INSTANTIATE_TEST_SUITE_P(, WinogradConv, testing::ValuesIn(winogradLayers()), nameOf);

TEST(Winograd, IsLeftOutWhereItLosesOrDoesNotApply) {
  const Axis same{28, 3, 1, 1};
  const Layer layers[] = {
      {"DeepAtBatchOne", 1, 512, 512, 1, {{7, 3, 1, 1}, {7, 3, 1, 1}}},
      {"Stem", 8, 3, 64, 1, {same, same}},
      {"Groups", 8, 64, 64, 2, {same, same}},
      {"Strided", 8, 64, 64, 1, {same, {28, 3, 1, 1, 2}}},
      {"Dilated", 8, 64, 64, 1, {same, {28, 3, 2, 2, 1, 2}}},
      {"Volume", 8, 64, 64, 1, {same, same, same}},
  };
  for (const Layer& layer : layers) {
    EXPECT_TRUE(prepackedConv(shapeOf(layer), {1, true}).format.starts_with("direct"))
        << layer.name;
  }
}

}  // namespace
}  // namespace regrad::kernels
