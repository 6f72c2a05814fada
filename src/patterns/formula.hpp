#pragma once

#include <cmath>

#include "ops/ops.hpp"

// Formulas of unknowns, to match values against: `match(value, x * sigmoid(x))`, with `Any x`.
// Each has `match(value, then)`, which calls `then()` for each way to bind its unknowns, until that
// returns true. A formula borrows its parts, and so lasts for one expression. The functions that
// make one are found through their arguments, and hide none of `ops`.

namespace regrad::rewrites::formulas {

/// It is the same wherever it appears. A match that succeeds leaves it bound.
template <class T>
struct Unknown {
  operator T() const { return *bound; }

  bool match(T value, const auto& then) const {
    if (bound) return *bound == value && then();
    bound = value;
    if (!then()) bound.reset();
    return bound.has_value();
  }

  mutable std::optional<T> bound{};
};
using Any = Unknown<Value>;
using AnyAxis = Unknown<int64_t>;

template <class Match>
struct Formula {
  Match match;
};

template <class T>
concept Number = std::is_arithmetic_v<T>;

bool match(Value value, const auto& formula) {
  return formula.match(value, [] { return true; });
}

inline bool isUniform(Value x) {
  if (x.node().source() == Node::Source::data && !x.is(ops::kBroadcast)) return false;
  return (x.is(kConstant) && x.count() == 1) || ops::uniformValue(x);
}

/// The operands of `value`, from number `i` on.
bool matchEach(Value /*value*/, size_t /*i*/, const auto& then) { return then(); }
template <class Term>
bool matchEach(Value value, size_t i, const auto& then, const Term& term, const auto&... rest) {
  const auto next = [&] { return matchEach(value, i + 1, then, rest...); };
  if constexpr (Number<Term>) {
    return isUniform(value.operand(i)) && ops::uniformValue(value.operand(i)) == term && next();
  } else {
    return term.match(value.operand(i), next);
  }
}

template <Scalar kFunction>
auto call(const auto&... terms) {
  return Formula{[&](Value value, const auto& then) {
    return ops::isScalar(value, kFunction) && matchEach(value, 0, then, terms...);
  }};
}

auto fold(const Primitive& op, const auto& term, const AnyAxis& axis) {
  return Formula{[&](Value value, const auto& then) {
    const auto next = [&] { return term.match(value.operand(0), then); };
    return value.is(op) && value.node().ints("axes").size() == 1 &&
           axis.match(value.node().ints("axes")[0], next);
  }};
}

constexpr Scalar kAdd = Scalar::add, kMul = Scalar::mul;

/// A sum or a product, in any order and grouping. Its constants count by their total, which must be
/// exact if float32 can hold it, and otherwise as near as an exporter comes. In float64, where a
/// constant of seven digits makes another function, that is a few roundings.
template <Scalar kOp, class... Terms>
struct Chain {
  bool match(Value whole, const auto& then) const { return splits(whole, 0) && seek(whole, then); }

  /// Finds a part of `whole` for each term, from the last, which should rule out the most.
  bool seek(Value whole, const auto& then, auto... parts) const {
    if constexpr (sizeof...(parts) < sizeof...(Terms)) {
      const auto& term = std::get<sizeof...(Terms) - sizeof...(parts) - 1>(terms);
      return anyPart<sizeof...(Terms) - 1>(whole, [&](Value part) {
        return term.match(part, [&] { return seek(whole, then, part, parts...); });
      });
    } else {
      std::array left{parts...};
      const double error = std::fabs(constantOf(whole, left, 0) - number);
      const double rounding = whole.dtype() == DType::float64 ? 5e-16 : 2e-7;
      const double tolerance = static_cast<float>(number) == number ? 0 : rounding;
      return error <= tolerance * std::fabs(number) && left == decltype(left){} && then();
    }
  }

  /// Passes by numbers, and by at most `kOthers` other values. Most nodes are ruled out here.
  template <size_t kOthers>
  [[gnu::always_inline]] static bool anyPart(Value value, const auto& visit) {
    for (int depth = 0; !visit(value); ++depth) {
      if (!splits(value, depth)) return false;
      const Value a = value.operand(0), b = value.operand(1);
      if (value = isUniform(b) ? a : isUniform(a) ? b : Value(); value) continue;
      if constexpr (kOthers > 0)
        return anyPart<kOthers - 1>(b, visit) || anyPart<kOthers - 1>(a, visit);
      return false;
    }
    return true;
  }

  /// What is left of `value` without `parts`, which are crossed out. NaN if that is no constant.
  static double constantOf(Value value, std::span<Value> parts, int depth) {
    if (const auto part = std::ranges::find(parts, value); part != parts.end()) {
      *part = {};
      return kOp == kMul ? 1 : 0;
    }
    if (!splits(value, depth)) return ops::uniformValue(value).value_or(NAN);
    const double a = constantOf(value.operand(0), parts, depth + 1);
    if (!ops::isScalar(value, kOp)) return a / ops::uniformValue(value.operand(1)).value_or(NAN);
    const double b = constantOf(value.operand(1), parts, depth + 1);
    return kOp == kMul ? a * b : a + b;
  }

  /// The bound keeps the work for each node small, in however long a chain.
  static bool splits(Value value, int depth) {
    const bool divides = kOp == kMul && ops::isScalar(value, Scalar::div);
    return depth < 3 && (ops::isScalar(value, kOp) || (divides && isFloat(value.dtype())));
  }

  double number;
  std::tuple<const Terms&...> terms;
};

/// The chain of a's terms and b's.
template <Scalar kOp, class... A, class... B>
Chain<kOp, A..., B...> join(const Chain<kOp, A...>& a, const Chain<kOp, B...>& b) {
  const double number = kOp == kMul ? a.number * b.number : a.number + b.number;
  return {number, std::tuple_cat(a.terms, b.terms)};
}

template <Scalar kOp, class Term>
auto chain(const Term& term) {
  if constexpr (Number<Term>) {
    return Chain<kOp>{static_cast<double>(term)};
  } else if constexpr (requires { join<kOp>(term, term); }) {
    return term;
  } else {
    return Chain<kOp, Term>{kOp == kMul ? 1 : 0, {term}};
  }
}

auto operator+(const auto& a, const auto& b) { return join(chain<kAdd>(a), chain<kAdd>(b)); }
auto operator*(const auto& a, const auto& b) { return join(chain<kMul>(a), chain<kMul>(b)); }
auto operator-(const auto& a, const auto& b) { return call<Scalar::sub>(a, b); }
auto operator/(const auto& a, const auto& b) { return call<Scalar::div>(a, b); }
auto operator/(const auto& a, const Number auto& b) { return a * (1.0 / b); }
auto operator|(const auto& a, const auto& b) {
  return Formula{[&](Value x, const auto& then) { return a.match(x, then) || b.match(x, then); }};
}
auto cast(const auto& x) { return call<Scalar::cast>(x); }
auto sqrt(const auto& x) { return call<Scalar::sqrt>(x); }
auto exp(const auto& x) { return call<Scalar::exp>(x); }
auto tanh(const auto& x) { return call<Scalar::tanh>(x); }
auto erf(const auto& x) { return call<Scalar::erf>(x); }
auto sigmoid(const auto& x) { return call<Scalar::sigmoid>(x); }
auto sum(const auto& x, const AnyAxis& axis) { return fold(ops::kSum, x, axis); }
auto reduceMax(const auto& x, const AnyAxis& axis) { return fold(ops::kMax, x, axis); }

}  // namespace regrad::rewrites::formulas
