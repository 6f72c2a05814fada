#include "patterns/match.hpp"
#include "patterns/tables.hpp"

namespace regrad::rewrites {
namespace {

using namespace ops;

// Where no element of a window is positive, the first of its zeros was the maximum, and no gradient
// passes either way. The positions are computed only for a model that reads them.
Replacement poolBeforeRelu(const Node& pool) {
  const Value x = argumentOf(Scalar::relu, pool.input(0));
  if (!x || !hasNoEmptyWindow(pool)) return std::nullopt;
  const Maxima maxima = maxPool(x, slidingOf(pool));
  const Maxima firsts = maxPool(full(x.graph(), x.shape(), 0, x.dtype()), slidingOf(pool));
  return Values{relu(maxima.values),
                select(maxima.values <= 0, firsts.positions, maxima.positions)};
}

// The gradient of a bias before a pool.
Replacement sumBeforeUnpooling(const Node& total) {
  const Value dx = total.input(0);
  const auto isSummed = [&](int64_t axis) { return contains(total.ints("axes"), axis); };
  if (!dx.is(kMaxPoolGrad) || !hasNoEmptyWindow(dx.node()) ||
      !std::ranges::all_of(sequence(1, dx.rank() - 1), isSummed)) {
    return std::nullopt;
  }
  return sum(dx.operand(0), total.ints("axes"));
}

}  // namespace

std::vector<Pattern> pools() {
  return {
      {"PoolBeforeRelu",
       Pattern::Use::byDefault,
       {&kMaxPool},
       poolBeforeRelu,
       "Applies a Relu after a max pool in place of before it, to fewer elements"},
  };
}

std::vector<Pattern> poolGradients() {
  return {
      {"SumBeforeUnpooling",
       Pattern::Use::byDefault,
       {&kSum},
       sumBeforeUnpooling,
       "Sums the gradient of a max pool's result in place of that of its input"},
  };
}

}  // namespace regrad::rewrites
