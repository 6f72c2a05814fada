#include "onnx/lower/lowerings/ml/forest.hpp"

#include <cmath>

#include "base/error.hpp"

namespace regrad::onnx {
namespace {

/// Rows go through one tree together, so that its upper levels stay in the cache.
constexpr int64_t kBlockRows = 128;

bool holds(const Forest& forest, const Forest::Split& split, double x) {
  using enum Forest::Test;
  if (std::isnan(x)) return split.missingHolds || split.test == unequal;
  switch (split.test) {
    case atMost: return x <= split.threshold;
    case less: return x < split.threshold;
    case atLeast: return x >= split.threshold;
    case greater: return x > split.threshold;
    case equal: return x == split.threshold;
    case unequal: return x != split.threshold;
    default:
      return std::ranges::binary_search(forest.sets[static_cast<size_t>(split.threshold)], x);
  }
}

template <class T>
const std::vector<Forest::Vote>& leafOf(const Forest& forest, int64_t link, const T* row) {
  while (link >= 0) {
    const Forest::Split& split = forest.splits[link];
    link = split.next[holds(forest, split, row[split.feature]) ? 1 : 0];
  }
  return forest.leaves[~link];
}

/// For the least and the greatest, a score is NaN until its first vote.
double combined(Forest::Aggregate aggregate, double score, double weight) {
  if (aggregate == Forest::Aggregate::min) return std::fmin(score, weight);
  return aggregate == Forest::Aggregate::max ? std::fmax(score, weight) : score + weight;
}

template <class T>
Tensor predictAs(const Forest& forest, const Tensor& rows) {
  const int64_t count = rows.shape()[0], features = rows.shape()[1], targets = forest.targets;
  const bool sums = forest.aggregate <= Forest::Aggregate::sum;
  const double trees = forest.aggregate == Forest::Aggregate::average ? forest.roots.size() : 1;
  const T* const x = rows.values<T>().data();
  Tensor result(rows.dtype(), {count, targets});
  std::vector<double> scores;
  for (int64_t first = 0; first < count; first += kBlockRows) {
    const int64_t block = std::min(kBlockRows, count - first);
    scores.assign(block * targets, sums ? 0 : NAN);
    for (const int64_t root : forest.roots) {
      for (int64_t i = 0; i < block; ++i) {
        for (const auto& [target, weight] : leafOf(forest, root, x + (first + i) * features)) {
          double& score = scores[i * targets + target];
          score = combined(forest.aggregate, score, weight);
        }
      }
    }
    std::ranges::transform(scores, result.mutable_values<T>().begin() + first * targets,
                           [&](double s) { return !sums && std::isnan(s) ? 0 : s / trees; });
  }
  return result;
}

}  // namespace

void Forest::validate() const {
  require(targets > 0, "it must have at least one target, not {}", targets);
  require(!roots.empty(), "it has no tree");
  for (const std::vector<Vote>& votes : leaves) {
    for (const Vote& vote : votes) {
      require(vote.target >= 0 && vote.target < targets, "a leaf votes for target {} of {}",
              vote.target, targets);
    }
  }
  const auto checked = [&](int64_t link) {
    require(link >= -std::ssize(leaves) && link < std::ssize(splits),
            "a tree refers to a node that is not there");
    return link;
  };
  std::ranges::for_each(roots, checked);

  // Taking away the splits that nothing leads to leaves just the cycles.
  Ints parents(splits.size());
  for (const Split& split : splits) {
    require(split.feature >= 0, "a tree tests feature {}", split.feature);
    for (const int64_t link : split.next) {
      if (checked(link) >= 0) ++parents[link];
    }
  }
  Ints free = sequence(0, std::ssize(splits));
  std::erase_if(free, [&](int64_t i) { return parents[i] > 0; });
  for (size_t i = 0; i < free.size(); ++i) {
    for (const int64_t link : splits[free[i]].next) {
      if (link >= 0 && --parents[link] == 0) free.push_back(link);
    }
  }
  require(free.size() == splits.size(), "a tree has a cycle");
}

Tensor Forest::predict(const Tensor& rows) const {
  return rows.dtype() == DType::float32 ? predictAs<float>(*this, rows)
                                        : predictAs<double>(*this, rows);
}

}  // namespace regrad::onnx
