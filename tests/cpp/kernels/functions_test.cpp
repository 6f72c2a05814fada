#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/harness.hpp"
#include "kernels/tile_program.hpp"

namespace regrad::kernels {
namespace {

using Operands = std::array<double, 3>;

struct Function {
  const char* name;
  Scalar function;
  double (*exact)(double a, double b, double c);
  double ulps = 0;
  /// An absolute error that is allowed too, where the function is 0 in place of a subnormal.
  double flushed = 0;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double normalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normalPdf(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }
double minimum(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }
double maximum(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double flooredMod(double a, double b) {
  const double r = std::fmod(a, b);
  return r == 0 ? std::copysign(0, b) : (r < 0) == (b < 0) ? r : r + b;
}

#define ROW(name, formula, ...)                                                        \
  Function {                                                                           \
    #name, Scalar::name,                                                               \
        [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
          return formula;                                                              \
        },                                                                             \
        __VA_ARGS__                                                                    \
  }

constexpr Function kFunctions[] = {
    ROW(cast, a != 0),
    ROW(neg, -a),
    ROW(abs, std::abs(a)),
    ROW(sign, a > 0 ? 1 : (a < 0 ? -1 : a)),
    ROW(floor, std::floor(a)),
    ROW(ceil, std::ceil(a)),
    ROW(round, std::nearbyint(a)),
    ROW(sqrt, std::sqrt(a)),
    ROW(exp, std::exp(a), 2),
    ROW(expm1, std::expm1(a), 3),
    ROW(log, std::log(a), 2),
    ROW(log1p, std::log1p(a), 3),
    ROW(sin, std::sin(a), 3),
    ROW(cos, std::cos(a), 3),
    ROW(tan, std::tan(a), 3),
    ROW(asin, std::asin(a), 3),
    ROW(acos, std::acos(a), 3),
    ROW(atan, std::atan(a), 3),
    ROW(sinh, std::sinh(a), 3),
    ROW(cosh, std::cosh(a), 3),
    ROW(tanh, std::tanh(a), 3),
    ROW(asinh, std::asinh(a), 3),
    ROW(acosh, std::acosh(a), 3),
    ROW(atanh, std::atanh(a), 3),
    ROW(erf, std::erf(a), 3),
    ROW(sigmoid, sigmoid(a), 3, 1.2e-38),
    ROW(relu, a < 0 ? 0 : a),
    ROW(silu, (a * sigmoid(a)), 4, 1.1e-36),
    ROW(gelu, (a * normalCdf(a)), 8, 3e-38),
    ROW(geluSlope, normalCdf(a) + a * normalPdf(a), 8, 3e-37),
    ROW(isNan, std::isnan(a)),
    ROW(isInf, std::isinf(a)),
    ROW(bitNot, a == 0),
    ROW(add, a + b),
    ROW(sub, a - b),
    ROW(mul, (a * b)),
    ROW(div, a / b),
    ROW(pow, std::pow(a, b), 4),
    ROW(min, minimum(a, b)),
    ROW(max, maximum(a, b)),
    ROW(fmod, std::fmod(a, b)),
    ROW(mod, flooredMod(a, b)),
    ROW(atan2, std::atan2(a, b), 3),
    ROW(equal, a == b),
    ROW(less, a < b),
    ROW(lessEqual, a <= b),
    ROW(bitAnd, a != 0 && b != 0),
    ROW(bitOr, a != 0 || b != 0),
    ROW(bitXor, (a != 0) != (b != 0)),
    ROW(select, a != 0 ? b : c),
    ROW(clamp, minimum(maximum(a, b), c)),
};

Floats edgeValues() {
  Floats values{kNan};
  for (const float x :
       {0.f,    1e-45f,      1e-39f,     1.2e-38f,   1e-20f, 1e-7f,      0.49999997f,
        0.5f,   0.99999994f, 1.f,        1.0000001f, 1.5f,   1.5707964f, 2.f,
        2.5f,   3.f,         3.1415927f, 13.1f,      87.3f,  88.7f,      88.8f,
        103.9f, 104.1f,      131072.f,   8388609.f,  1e30f,  3.4e38f,    kInf}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

/// Each combination of edge values, then numbers of each everyday scale, then any bits at all.
std::vector<Floats> operandsFor(Scalar function) {
  const int arity = arityOf(function);
  const bool logical = function >= Scalar::bitAnd && function <= Scalar::bitXor;
  const Floats edges = logical ? Floats{0, 1} : edgeValues();
  std::vector<Floats> operands(arity);
  forEachIndex(Ints(arity, std::ssize(edges)), [&](const Index& index, int64_t) {
    for (int i = 0; i < arity; ++i) operands[i].push_back(edges[index[i]]);
  });
  if (logical) return operands;
  Random random(1);
  for (const float scale : {0.01f, 1.f, 4.f, 16.f, 110.f, 2e5f}) {
    for (Floats& list : operands) {
      for (const float x : randomFloats(random, 4000, -scale, scale)) list.push_back(x);
    }
  }
  for (Floats& list : operands) {
    for (int i = 0; i < 8000; ++i) list.push_back(std::bit_cast<float>(uint32_t(random())));
  }
  return operands;
}

double ulpOf(double x) {
  return std::max(std::exp2(std::logb(x)) * kEpsilon,
                  double{std::numeric_limits<float>::denorm_min()});
}

Expected expectedOf(const Function& row, Operands x) {
  const double value = row.exact(x[0], x[1], x[2]);
  // Around its root, the slope of gelu is the small difference of two terms.
  const double scale =
      row.function == Scalar::geluSlope ? std::max(std::abs(value), normalCdf(x[0])) : value;
  return {value, row.ulps * ulpOf(scale) + row.flushed};
}

class ScalarFunction : public testing::TestWithParam<Function> {};

TEST_P(ScalarFunction, MatchesLibm) {
  const Function& row = GetParam();
  const std::vector<Floats> operands = operandsFor(row.function);
  const int arity = arityOf(row.function);
  const int64_t count = std::ssize(operands[0]);
  const TileProgram program{.shape = {count},
                            .inputs = std::vector<TileProgram::Input>(arity, {DType::float32, {1}}),
                            .instructions = {{row.function, {0, 1, 2}}},
                            .outputs = {{arity, DType::float32, {}}}};
  Trial trial{.outputBytes = {4 * count}};
  for (const Floats& list : operands) trial.inputs.push_back(bytesOf(list));
  // Either zero is a fair minimum of the two.
  const bool signedZero =
      row.function != Scalar::min && row.function != Scalar::max && row.function != Scalar::clamp;

  const auto check = [&](const std::vector<Bytes>& outputs) {
    const Floats actual = valuesOf(outputs[0]);
    for (int64_t i = 0; i < count; ++i) {
      Operands x{};
      for (int j = 0; j < arity; ++j) x[j] = operands[j][i];
      const Expected expected = expectedOf(row, x);
      ASSERT_TRUE(matches(actual[i], expected)) << " for " << testing::PrintToString(x);
      if (signedZero && expected.value == 0 && (x[0] == 0 || row.flushed == 0)) {
        ASSERT_EQ(std::signbit(actual[i]), std::signbit(expected.value))
            << testing::PrintToString(x);
      }
    }
  };
  checkKernel([&](int threads) { return tileProgram(program, threads); }, trial, check);
}

INSTANTIATE_TEST_SUITE_P(Each, ScalarFunction, testing::ValuesIn(kFunctions),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace regrad::kernels
