#include "train/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "train/line_search.hpp"

namespace regrad::train {
namespace {

double dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

/// x + factor y
Vector plus(Vector x, double factor, const Vector& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] += factor * y[i];
  return x;
}

Vector times(double factor, Vector x) {
  for (double& element : x) element *= factor;
  return x;
}

double largestOf(const Vector& x) {
  double largest = 0;
  for (const double element : x) largest = std::max(largest, std::abs(element));
  return largest;
}

double sumOfSizes(const Vector& x) {
  return std::transform_reduce(x.begin(), x.end(), 0.0, std::plus(),
                               [](double element) { return std::abs(element); });
}

/// A pair without curvature would make the inverse Hessian indefinite.
void remember(LbfgsMemory& memory, const Vector& gradient, int64_t historySize) {
  constexpr double kLeastCurvature = 1e-10;
  auto pair =
      std::make_shared<const LbfgsMemory::Pair>(memory.move, plus(gradient, -1, memory.gradient));
  if (pair->ys > kLeastCurvature) memory.pairs.push_back(std::move(pair));
  while (std::ssize(memory.pairs) > historySize) memory.pairs.pop_front();
}

/// Minus the inverse Hessian times the gradient: algorithm 7.4 of Nocedal and Wright.
Vector directionOf(const LbfgsMemory& memory, const Vector& gradient) {
  const auto& pairs = memory.pairs;
  Vector d = times(-1, gradient), alpha(pairs.size());
  if (pairs.empty()) return d;
  for (size_t i = pairs.size(); i-- > 0;) {
    alpha[i] = dot(pairs[i]->s, d) / pairs[i]->ys;
    d = plus(std::move(d), -alpha[i], pairs[i]->y);
  }
  d = times(pairs.back()->ys / dot(pairs.back()->y, pairs.back()->y), std::move(d));
  for (size_t i = 0; i < pairs.size(); ++i) {
    const double beta = dot(pairs[i]->y, d) / pairs[i]->ys;
    d = plus(std::move(d), alpha[i] - beta, pairs[i]->s);
  }
  return d;
}

void requireNoDivergence(bool isFinite) {
  require(isFinite,
          "LBFGS came to weights where the loss or a gradient is not finite, so nothing was "
          "changed; give it line_search_fn='strong_wolfe', or lower the learning rate");
}

}  // namespace

LbfgsMemory::Pair::Pair(Vector move, Vector change)
    : s(std::move(move)), y(std::move(change)), ys(dot(y, s)) {}

Vector lbfgsStep(const LBFGS& settings, double lr, Vector x, LossAndGradient first,
                 FunctionRef<LossAndGradient(const Vector&)> evaluate, LbfgsMemory& memory) {
  const int64_t mostEvaluations = settings.max_eval.value_or(settings.max_iter * 5 / 4);
  int64_t evaluations = 1;
  LinePoint here{0, first.loss, 0, std::move(first.gradient)};
  for (int64_t iteration = 1; largestOf(here.gradient) > settings.tolerance_grad; ++iteration) {
    const bool isFirstEver = memory.move.empty(), isLast = iteration == settings.max_iter;
    if (!isFirstEver) remember(memory, here.gradient, settings.history_size);
    const Vector d = directionOf(memory, here.gradient);
    double t = isFirstEver ? std::min(1.0, 1 / sumOfSizes(here.gradient)) * lr : lr;
    const LinePoint start{0, here.loss, dot(here.gradient, d), std::move(here.gradient)};
    memory.gradient = start.gradient;
    memory.move = times(t, d);
    if (start.slope > -settings.tolerance_change) break;

    const auto at = [&](double distance) {
      ++evaluations;
      auto [loss, gradient] = evaluate(plus(x, distance, d));
      return LinePoint{distance, loss, std::isinf(loss) ? NAN : dot(gradient, d),
                       std::move(gradient)};
    };
    if (settings.line_search_fn) {
      here = strongWolfe(at, start, t, largestOf(d), mostEvaluations - evaluations);
      t = here.t;
      memory.move = times(t, d);
    } else if (!isLast) {  // the next step may have another batch
      here = at(t);
      requireNoDivergence(std::isfinite(here.loss));
    }
    x = plus(std::move(x), t, d);
    if (isLast || evaluations >= mostEvaluations ||
        largestOf(memory.move) <= settings.tolerance_change ||
        std::abs(here.loss - start.loss) < settings.tolerance_change) {
      break;
    }
  }
  requireNoDivergence(std::isfinite(sumOfSizes(x)));
  return x;
}

}  // namespace regrad::train
