#include "train/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace regrad::train {
namespace {

/// Where the cubic through two points is least, within the bounds; their middle if it has no least.
double leastOfCubic(const LinePoint& a, const LinePoint& b, double lowest, double highest) {
  const auto& [left, right] = a.t <= b.t ? std::tie(a, b) : std::tie(b, a);
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t);
  const double d2 = std::sqrt(d1 * d1 - a.slope * b.slope);
  const double least = right.t - (right.t - left.t) * ((right.slope + d2 - d1) /
                                                       (right.slope - left.slope + 2 * d2));
  return std::isnan(least) ? (lowest + highest) / 2 : std::min(std::max(least, lowest), highest);
}

class WolfeSearch {
 public:
  WolfeSearch(FunctionRef<LinePoint(double)> at, const LinePoint& start, double reach,
              int64_t mostTries)
      : at_(at), start_(start), reach_(reach), mostTries_(mostTries) {}

  /// Goes further until two points have a good one between them.
  LinePoint from(double t) {
    LinePoint before = start_, next = at_(t);
    for (; tries_ < mostTries_; ++tries_) {
      if (fallsTooLittle(next) || (tries_ > 1 && next.loss >= before.loss))
        return zoom(std::move(before), std::move(next));
      if (isFlatEnough(next)) return next;
      if (next.slope >= 0) return zoom(std::move(before), std::move(next));
      t = leastOfCubic(before, next, next.t + 0.01 * (next.t - before.t), next.t * 10);
      before = std::exchange(next, at_(t));
    }
    return start_.loss <= next.loss ? start_ : next;
  }

 private:
  static constexpr double kDecrease = 1e-4, kCurvature = 0.9, kLeastMove = 1e-9;

  bool fallsTooLittle(const LinePoint& point) const {
    return point.loss > start_.loss + kDecrease * point.t * start_.slope;
  }
  bool isFlatEnough(const LinePoint& point) const {
    return std::abs(point.slope) <= -kCurvature * start_.slope;
  }

  LinePoint zoom(LinePoint first, LinePoint second) {
    LinePoint *low = &first, *high = &second;
    const auto order = [&] {
      std::tie(low, high) =
          first.loss <= second.loss ? std::pair(&first, &second) : std::pair(&second, &first);
    };
    order();
    for (; tries_ < mostTries_ && std::abs(second.t - first.t) * reach_ >= kLeastMove; ++tries_) {
      LinePoint next = at_(between(first, second));
      if (fallsTooLittle(next) || next.loss >= low->loss) {
        *high = std::move(next);
        order();
        continue;
      }
      if (isFlatEnough(next)) return next;
      if (next.slope * (high->t - low->t) >= 0) *high = std::move(*low);
      *low = std::move(next);
    }
    return std::move(*low);
  }

  /// A point near an end shrinks the interval little, so two such never follow each other.
  double between(const LinePoint& a, const LinePoint& b) {
    const auto [left, right] = std::minmax(a.t, b.t);
    const double t = leastOfCubic(a, b, left, right), margin = 0.1 * (right - left);
    const bool isNearEnd = std::min(right - t, t - left) < margin;
    const bool isMoved = isNearEnd && (wasNearEnd_ || t >= right || t <= left);
    wasNearEnd_ = isNearEnd && !isMoved;
    if (!isMoved) return t;
    return right - t < t - left ? right - margin : left + margin;
  }

  FunctionRef<LinePoint(double)> at_;
  const LinePoint& start_;
  double reach_;
  int64_t mostTries_;
  int64_t tries_ = 0;
  bool wasNearEnd_ = false;
};

}  // namespace

LinePoint strongWolfe(FunctionRef<LinePoint(double)> at, const LinePoint& start, double t,
                      double reach, int64_t mostTries) {
  return WolfeSearch(at, start, reach, mostTries).from(t);
}

}  // namespace regrad::train
