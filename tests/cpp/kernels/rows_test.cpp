#include "kernels/rows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/harness.hpp"

namespace regrad::kernels {
namespace {

using Row = std::vector<double>;

constexpr Rows kShapes[] = {{0, 5},   {3, 1},  {64, 10},   {5003, 7},
                            {70, 31}, {7, 33}, {101, 384}, {3, 20011}};

double sumOf(const Row& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double meanOf(const Row& x) { return sumOf(x) / static_cast<double>(x.size()); }
double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

template <class Function>
Row mapped(Row x, Function function) {
  for (double& value : x) value = function(value);
  return x;
}

Row logSoftmaxOf(const Row& x) {
  const Row shifted = mapped(x, [most = std::ranges::max(x)](double v) { return v - most; });
  const double total = std::log(sumOf(mapped(shifted, [](double v) { return std::exp(v); })));
  return mapped(shifted, [=](double v) { return v - total; });
}

Row softmaxOf(const Row& x) {
  return mapped(logSoftmaxOf(x), [](double v) { return std::exp(v); });
}

Row rowOf(const Floats& matrix, Rows rows, int64_t row) {
  return {matrix.begin() + row * rows.length, matrix.begin() + (row + 1) * rows.length};
}

/// Expects exact(row) for each row, into fresh memory and over each of the inputs `overwritable`.
template <class Make, class Exact>
void checkRows(Rows rows, Make make, const std::vector<Bytes>& inputs,
               const std::vector<size_t>& overwritable, double absolute, Exact exact) {
  SCOPED_TRACE(toString({rows.count, rows.length}));
  std::vector<Expected> expected;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (const double value : exact(row)) {
      expected.push_back({value, 16 * kEpsilon * std::abs(value) + absolute});
    }
  }
  const auto kernel = [&](int) { return make(rows); };
  expectOutputs(kernel, {inputs}, {expected});
  for (const size_t input : overwritable) {
    expectOutputs(kernel, {.inputs = inputs, .aliases = {{0, input}}}, {expected});
  }
}

TEST(Rows, SoftmaxFamily) {
  Random random(1);
  for (const Rows rows : kShapes) {
    const Floats x = randomFloats(random, rows.count * rows.length, 95, 105);
    const Floats dy = randomFloats(random, rows.count * rows.length);
    const Floats y = randomFloats(random, rows.count * rows.length, 0, 1.0f / rows.length);
    checkRows(rows, softmax, {bytesOf(x)}, {0}, 0,
              [&](int64_t i) { return softmaxOf(rowOf(x, rows, i)); });
    checkRows(rows, logSoftmax, {bytesOf(x)}, {0}, 4 * kEpsilon,
              [&](int64_t i) { return logSoftmaxOf(rowOf(x, rows, i)); });
    checkRows(rows, softmaxGrad, {bytesOf(dy), bytesOf(y)}, {0, 1}, kEpsilon / rows.length,
              [&](int64_t i) {
                Row dx = rowOf(dy, rows, i);
                const Row p = rowOf(y, rows, i);
                const double mean = dot(dx, p);
                for (size_t j = 0; j < dx.size(); ++j) dx[j] = p[j] * (dx[j] - mean);
                return dx;
              });
  }
}

TEST(Rows, SoftmaxOfMasksAndNonFiniteValues) {
  const Rows rows{6, 19};
  Random random(1);
  Floats x = randomFloats(random, rows.count * rows.length);
  const auto row = [&](int64_t i) { return x.begin() + i * rows.length; };
  std::fill(row(0) + 9, row(1), -kInf);
  std::fill(row(1), row(1) + 9, -3e38f);
  std::fill(row(2), row(3), -kInf);
  row(3)[17] = kInf;
  row(4)[0] = kNan;
  row(5)[18] = kNan;
  checkRows(rows, softmax, {bytesOf(x)}, {0}, 0,
            [&](int64_t i) { return softmaxOf(rowOf(x, rows, i)); });
  checkRows(rows, logSoftmax, {bytesOf(x)}, {0}, 0,
            [&](int64_t i) { return logSoftmaxOf(rowOf(x, rows, i)); });
}

TEST(Rows, SoftmaxGivesNoSubnormals) {
  Floats x(64, 0);
  for (int i = 0; i < 300; ++i) x.push_back(-80 - 0.1f * static_cast<float>(i));
  checkKernel([&](int) { return softmax({1, std::ssize(x)}); }, {{bytesOf(x)}, {4 * std::ssize(x)}},
              [](const std::vector<Bytes>& outputs) {
                for (const float y : valuesOf(outputs[0])) ASSERT_TRUE(y == 0 || std::isnormal(y));
              });
}

TEST(Rows, CrossEntropy) {
  Random random(1);
  for (const Rows rows : kShapes) {
    const Floats x = randomFloats(random, rows.count * rows.length, 95, 105);
    Floats dloss = randomFloats(random, rows.count);
    if (!dloss.empty()) dloss[0] = 0;
    Ints labels(rows.count);
    for (int64_t& label : labels) label = randomInt(random, 0, rows.length - 1);
    checkRows(rows, crossEntropy, {bytesOf(x), bytesOf(labels)}, {}, 4 * kEpsilon,
              [&](int64_t i) { return Row{-logSoftmaxOf(rowOf(x, rows, i))[labels[i]]}; });
    checkRows(rows, crossEntropyGrad, {bytesOf(dloss), bytesOf(x), bytesOf(labels)}, {1},
              2 * kEpsilon / rows.length, [&](int64_t i) {
                Row p = softmaxOf(rowOf(x, rows, i));
                p[labels[i]] -= 1;
                return mapped(p, [&](double v) { return dloss[i] * v; });
              });
  }
}

constexpr float kNormEpsilon = 1e-2f;

Row normalized(const Row& x, bool centre) {
  const Row d = mapped(x, [mean = centre ? meanOf(x) : 0](double v) { return v - mean; });
  const double deviation = std::sqrt(dot(d, d) / static_cast<double>(d.size()) + kNormEpsilon);
  return mapped(d, [=](double v) { return v / deviation; });
}

TEST(Rows, TheGradientOfAConfidentLabelKeepsItsDigits) {
  for (const Rows rows : {Rows{20, 3}, Rows{20, 50}}) {
    Floats x(rows.count * rows.length);
    for (int64_t i = 0; i < rows.count; ++i) x[i * rows.length] = static_cast<float>(2 * i);
    checkRows(rows, crossEntropyGrad,
              {bytesOf(Floats(rows.count, 1)), bytesOf(x), bytesOf(Ints(rows.count, 0))}, {1}, 0,
              [&](int64_t i) {
                Row p = softmaxOf(rowOf(x, rows, i));
                p[0] = -p[1] * static_cast<double>(rows.length - 1);
                return p;
              });
  }
}

TEST(Rows, Normalize) {
  Random random(1);
  for (const Rows rows : kShapes) {
    const Floats x = randomFloats(random, rows.count * rows.length, -1, 3);
    for (const bool centre : {false, true}) {
      checkRows(
          rows, [=](Rows r) { return normalize(r, kNormEpsilon, centre); }, {bytesOf(x)}, {0},
          8 * kEpsilon, [&](int64_t i) { return normalized(rowOf(x, rows, i), centre); });
    }
  }
}

TEST(Rows, NormalizeGradMatchesFiniteDifferences) {
  constexpr double kStep = 1e-5;
  Random random(1);
  for (const Rows rows : {Rows{3, 1}, Rows{2000, 10}, Rows{7, 33}, Rows{2, 385}}) {
    const Floats x = randomFloats(random, rows.count * rows.length, -1, 3);
    const Floats dy = randomFloats(random, rows.count * rows.length);
    for (const bool centre : {false, true}) {
      const auto exact = [&](int64_t i) {
        const auto loss = [&](int64_t j, double step) {
          Row moved = rowOf(x, rows, i);
          moved[j] += step;
          return dot(normalized(moved, centre), rowOf(dy, rows, i));
        };
        Row dx(rows.length);
        for (int64_t j = 0; j < rows.length; ++j) {
          dx[j] = (loss(j, kStep) - loss(j, -kStep)) / (2 * kStep);
        }
        return dx;
      };
      checkRows(
          rows, [=](Rows r) { return normalizeGrad(r, kNormEpsilon, centre); },
          {bytesOf(dy), bytesOf(x)}, {0, 1}, 16 * kEpsilon, exact);
    }
  }
}

}  // namespace
}  // namespace regrad::kernels
