#include "kernels/matmul.hpp"

#include "contractions/harness.hpp"

namespace regrad::kernels {
namespace {

/// The elements from the first of a strided tensor to its last.
int64_t extent(Ints shape, int64_t rows, int64_t columns, const Ints& strides) {
  shape.insert(shape.end(), {rows, columns});
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return product(shape) == 0 ? 0 : last + 1;
}

template <class T>
void checkProduct(const MatmulShape& s, bool bfloat16) {
  SCOPED_TRACE(bfloat16 ? "bfloat16" : dtype_name(dtype_of<T>()));
  SCOPED_TRACE(toString(s.batch) + toString({s.m, s.n, s.k}) + " with strides " +
               toString(s.aStrides) + toString(s.bStrides) + toString(s.cStrides));
  const auto a = randomReals<T>(extent(s.batch, s.m, s.k, s.aStrides), 1, bfloat16);
  const auto b = randomReals<T>(extent(s.batch, s.k, s.n, s.bStrides), 2, bfloat16);
  Expected expected(extent(s.batch, s.m, s.n, s.cStrides));
  const size_t rank = s.batch.size();
  forEachIndex(s.batch, [&](const Index& matrix, int64_t) {
    const auto locator = [&](const Ints& strides) {
      return [start = offsetOf(matrix, strides), row = strides[rank], column = strides[rank + 1]](
                 int64_t i, int64_t j) { return start + i * row + j * column; };
    };
    const auto inA = locator(s.aStrides), inB = locator(s.bStrides), inC = locator(s.cStrides);
    for (int64_t i = 0; i < s.m; ++i) {
      for (int64_t j = 0; j < s.n; ++j) {
        expected.clear(inC(i, j));
        for (int64_t p = 0; p < s.k; ++p) expected.add(inC(i, j), a[inA(i, p)], b[inB(p, j)]);
      }
    }
  });

  const auto onThisTarget = [&] {
    MatmulShape shape = s;
    shape.bfloat16 = bfloat16;
    shape.bType = dtype_of<T>();
    return shape;
  };
  Subject subject{[&](int threads) { return matmul(onThisTarget(), threads); }};
  if (rank == 0)
    subject.prepacked = [&](int threads) { return prepackedMatmul(onThisTarget(), threads); };
  check(subject, a, b, expected, kDirectTolerance<T>);
}

void checkProduct(const MatmulShape& s) {
  checkProduct<float>(s, false);
  checkProduct<double>(s, false);
  checkProduct<float>(s, true);
}

/// With each of a, b and c by rows and by columns, and `gap` unused elements after each.
void checkAllLayouts(int64_t m, int64_t n, int64_t k, int64_t gap) {
  const auto strides = [&](int64_t rows, int64_t columns, int byColumns) {
    return byColumns != 0 ? Ints{1, rows + gap} : Ints{columns + gap, 1};
  };
  for (int form = 0; form < 8; ++form) {
    checkProduct(
        {{}, m, n, k, strides(m, k, form & 1), strides(k, n, form & 2), strides(m, n, form & 4)});
  }
}

struct Size {
  const char* name;
  int64_t m, n, k;
};

constexpr Size kSizes[] = {
    {"Scalar", 1, 1, 1},
    {"NoRows", 0, 5, 3},
    {"NoColumns", 5, 0, 3},
    {"NoTerms", 5, 7, 0},
    {"Outer", 37, 29, 1},
    {"Dot", 1, 1, 5003},
    {"MatrixVector", 301, 1, 517},
    {"VectorMatrix", 1, 400, 517},
    {"TwoColumns", 45, 2, 70},
    {"ThreeColumnsLongSum", 10, 3, 4500},
    {"FourColumnsManyRows", 2100, 4, 33},
    {"NarrowBlocks", 1100, 1, 2100},
    {"FewRows", 7, 256, 400},
    {"ShortSum", 700, 64, 3},
    {"SplitSum", 30, 33, 2100},
    {"HalvedSum", 290, 270, 1027},
    {"WholeTiles", 48, 128, 64},
    {"SeveralBlocksEachWay", 101, 270, 520},
};

class MatmulSizes : public testing::TestWithParam<Size> {};

TEST_P(MatmulSizes, MatchPlainLoops) {
  const auto [name, m, n, k] = GetParam();
  checkAllLayouts(m, n, k, 0);
  if (m * n * k < 1'000'000) checkAllLayouts(m, n, k, 3);
}

INSTANTIATE_TEST_SUITE_P(, MatmulSizes, testing::ValuesIn(kSizes),
                         [](const auto& info) { return info.param.name; });

TEST(Matmul, EveryEdgeOfATile) {
  for (int64_t m = 1; m <= 9; ++m) {
    for (int64_t n = 1; n <= 150; n += n < 20 ? 1 : 11) {
      checkProduct({{}, m, n, 5, {5, 1}, {n, 1}, {n, 1}});
    }
  }
}

TEST(Matmul, StridesOfUnitAxesAreIgnored) {
  const MatmulShape shapes[] = {
      {{}, 1, 20, 40, {99, 1}, {20, 1}, {0, 1}}, {{}, 1, 20, 40, {0, 3}, {1, 40}, {7, 2}},
      {{}, 20, 1, 40, {40, 1}, {1, 0}, {1, 99}}, {{}, 20, 1, 40, {1, 20}, {3, 5}, {2, 0}},
      {{}, 20, 1, 40, {40, 1}, {3, 5}, {2, 9}},  {{}, 20, 30, 1, {2, 77}, {0, 3}, {30, 1}},
      {{}, 1, 1, 40, {5, 2}, {3, 7}, {0, 0}},    {{}, 1, 40, 1, {0, 0}, {9, 2}, {4, 1}},
  };
  for (const MatmulShape& shape : shapes) checkProduct(shape);
}

TEST(Matmul, Batches) {
  const MatmulShape shapes[] = {
      {{0}, 3, 4, 5, {15, 5, 1}, {20, 4, 1}, {12, 4, 1}},
      {{3}, 3, 4, 0, {0, 0, 1}, {0, 4, 1}, {20, 1, 4}},
      {{500}, 3, 3, 3, {9, 3, 1}, {9, 3, 1}, {9, 3, 1}},
      // One b for all, then one a for all with c by columns.
      {{2, 3}, 17, 40, 50, {2550, 850, 50, 1}, {0, 0, 40, 1}, {2040, 680, 40, 1}},
      {{4, 1}, 17, 40, 50, {0, 9, 50, 1}, {2000, 9, 1, 50}, {680, 9, 1, 17}},
      // Single rows: against one b, then each against its own column-major b.
      {{2, 5}, 1, 40, 50, {250, 50, 7, 1}, {0, 0, 40, 1}, {200, 40, 0, 1}},
      {{5}, 1, 40, 50, {100, 1, 2}, {0, 40, 1}, {40, 1, 1}},
      {{6}, 1, 45, 64, {64, 0, 1}, {2880, 1, 64}, {45, 0, 1}},
      // Attention's two products, on heads that are interleaved.
      {{2, 3}, 50, 50, 32, {4800, 32, 96, 1}, {4800, 32, 1, 96}, {7500, 2500, 50, 1}},
      {{2, 3}, 50, 32, 50, {7500, 2500, 50, 1}, {4800, 32, 96, 1}, {4800, 32, 96, 1}},
  };
  for (const MatmulShape& shape : shapes) checkProduct(shape);
}

TEST(Matmul, PackingIsSharedAcrossRowCounts) {
  const auto format = [](int64_t m, const Ints& bStrides) {
    return prepackedMatmul({{}, m, 64, 64, {64, 1}, bStrides, {64, 1}}, 2).format;
  };
  EXPECT_EQ(format(1, {1, 64}), format(100, {1, 64}));
  EXPECT_NE(format(100, {64, 1}), format(100, {1, 64}));
}

}  // namespace
}  // namespace regrad::kernels
