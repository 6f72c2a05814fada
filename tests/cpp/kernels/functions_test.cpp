#include <bit>
#include <cmath>
#include <iomanip>
#include <numbers>

#include "kernels/harness.hpp"
#include "kernels/real.hpp"
#include "kernels/tile_program.hpp"

namespace regrad::kernels {
namespace {

using Exact = long double;
using Operands = std::array<Exact, 3>;

struct Function {
  const char* name;
  Scalar function;
  Exact (*exact)(Exact a, Exact b, Exact c);
  double ulps = 0;
  /// An absolute error that is allowed too, where float32 gives 0 in place of a subnormal.
  double flushed = 0;
};

Exact sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }
// Far out, these two magnify the rounding of their arguments a thousand times, so it is made up
// for.
Exact normalPdf(Exact x) {
  const Exact square = x * x, lost = std::isfinite(square) ? std::fma(x, x, -square) : 0;
  return std::exp(-square / 2) * std::abs(1 - lost / 2) / std::sqrt(2 * std::numbers::pi_v<Exact>);
}
Exact normalCdf(Exact x) {
  const Exact z = -x / std::numbers::sqrt2_v<Exact>, cdf = std::erfc(z) / 2;
  if (z <= 1 || z >= 30) return cdf;
  return cdf * (1 + std::fma(z, z, -x * (x / 2)) - std::fma(x, x / 2, -x * (x / 2)));
}
Exact minimum(Exact a, Exact b) { return std::isnan(b) ? b : std::min(a, b); }
Exact maximum(Exact a, Exact b) { return std::isnan(b) ? b : std::max(a, b); }
Exact flooredMod(Exact a, Exact b) {
  const Exact r = std::fmod(a, b);
  return r == 0 ? std::copysign(Exact{0}, b) : (r < 0) == (b < 0) ? r : r + b;
}

#define ROW(name, formula, ...)                                                    \
  Function {                                                                       \
    #name, Scalar::name,                                                           \
        [](Exact a, [[maybe_unused]] Exact b, [[maybe_unused]] Exact c) -> Exact { \
          return formula;                                                          \
        },                                                                         \
        __VA_ARGS__                                                                \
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

template <class T>
std::vector<T> edgeValues() {
  using Limits = std::numeric_limits<T>;
  const T least = Limits::min(), ulp = Limits::epsilon();
  std::vector<T> edges = {0,
                          Limits::denorm_min(),
                          least / 12,
                          least,
                          1e-20,
                          1e-7,
                          T{0.5} - ulp / 4,
                          0.5,
                          1 - ulp / 2,
                          1,
                          1 + ulp,
                          1.5,
                          std::numbers::pi_v<T> / 2,
                          2,
                          2.5,
                          3,
                          std::numbers::pi_v<T>,
                          1 / ulp + 1,
                          1e30,
                          Limits::max(),
                          kInf};
  // Where a function overflows, vanishes, or changes its method.
  if constexpr (kIsDouble<T>) {
    edges.insert(edges.end(), {37, 37.5, 38.5, 708, 708.4, 709.7, 709.8, 745.1, 746.1, 0x1p30});
  } else {
    edges.insert(edges.end(), {13.1f, 87.3f, 88.7f, 88.8f, 103.9f, 104.1f, 131072.f});
  }
  std::vector<T> values{kNan};
  for (const T x : edges) values.insert(values.end(), {x, -x});
  return values;
}

/// Each combination of edge values, then numbers of each everyday scale, then any bits at all.
template <class T>
std::vector<std::vector<T>> operandsFor(Scalar function) {
  const int arity = arityOf(function);
  const bool logical = function >= Scalar::bitAnd && function <= Scalar::bitXor;
  const std::vector<T> edges = logical ? std::vector<T>{0, 1} : edgeValues<T>();
  std::vector<std::vector<T>> operands(arity);
  forEachIndex(Ints(arity, std::ssize(edges)), [&](const Index& index, int64_t) {
    for (int i = 0; i < arity; ++i) operands[i].push_back(edges[index[i]]);
  });
  if (logical) return operands;
  std::conditional_t<kIsDouble<T>, std::mt19937_64, Random> random(1);
  std::vector<T> scales = {0.01, 1, 4, 16, 110, 2e5};
  if (kIsDouble<T>) scales.insert(scales.end(), {40, 780, 2e9});
  for (const T scale : scales) {
    std::uniform_real_distribution<T> uniform(-scale, scale);
    for (std::vector<T>& list : operands) {
      for (int i = 0; i < 4000; ++i) list.push_back(uniform(random));
    }
  }
  using Bits = std::conditional_t<kIsDouble<T>, uint64_t, uint32_t>;
  for (std::vector<T>& list : operands) {
    for (int i = 0; i < 8000; ++i) list.push_back(std::bit_cast<T>(static_cast<Bits>(random())));
  }
  return operands;
}

template <class T>
Exact toleranceOf(const Function& row, Exact x, Exact value) {
  using Limits = std::numeric_limits<T>;
  // Around its root, the slope of gelu is the small difference of two terms.
  const Exact scale =
      row.function == Scalar::geluSlope ? std::max(std::abs(value), normalCdf(x)) : value;
  const Exact ulp =
      std::max<Exact>(std::exp2(std::logb(scale)) * Limits::epsilon(), Limits::denorm_min());
  // Half an ulp is right rounding, which a long double that is rounded again may miss.
  return kIsDouble<T> ? std::max(row.ulps, 0.5) * ulp : row.ulps * ulp + row.flushed;
}

template <class T>
void checkFunction(const Function& row) {
  constexpr DType kType = dtype_of<T>();
  const std::vector<std::vector<T>> operands = operandsFor<T>(row.function);
  const int arity = arityOf(row.function);
  const int64_t count = std::ssize(operands[0]);
  const TileProgram program{.shape = {count},
                            .inputs = std::vector<TileProgram::Input>(arity, {kType, {1}}),
                            .instructions = {{row.function, {0, 1, 2}}},
                            .outputs = {{arity, kType, {}}},
                            .real = kType};
  Trial trial{.outputBytes = {regrad::bytesOf(kType, count)}};
  for (const std::vector<T>& list : operands) trial.inputs.push_back(bytesOf(list));
  // Either zero is a fair minimum of the two.
  const bool signedZero =
      row.function != Scalar::min && row.function != Scalar::max && row.function != Scalar::clamp;

  const auto check = [&](const std::vector<Bytes>& outputs) {
    const std::vector<T> actual = valuesOf<T>(outputs[0]);
    for (int64_t i = 0; i < count; ++i) {
      Operands x{};
      for (int j = 0; j < arity; ++j) x[j] = operands[j][i];
      const Exact value = row.exact(x[0], x[1], x[2]);
      ASSERT_TRUE(
          actual[i] == static_cast<T>(value) || (std::isnan(actual[i]) && std::isnan(value)) ||
          (std::isfinite(value) && std::abs(actual[i] - value) <= toleranceOf<T>(row, x[0], value)))
          << std::setprecision(20) << actual[i] << " is not " << value << " for "
          << testing::PrintToString(x);
      if (signedZero && value == 0 && (x[0] == 0 || row.flushed == 0)) {
        ASSERT_EQ(std::signbit(actual[i]), std::signbit(value)) << testing::PrintToString(x);
      }
    }
  };
  checkKernel([&](int threads) { return tileProgram(program, threads); }, trial, check);
}

class ScalarFunction : public testing::TestWithParam<Function> {};

TEST_P(ScalarFunction, MatchesLibm) { checkFunction<float>(GetParam()); }
TEST_P(ScalarFunction, MatchesLibmInFloat64) { checkFunction<double>(GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, ScalarFunction, testing::ValuesIn(kFunctions),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace regrad::kernels
