// The tuned kernels that work along an axis.
#include "kernels/folds.hpp"

#include "backends/cpu/operands.hpp"
#include "kernels/sorting.hpp"

namespace regrad::backends {
namespace {

using namespace ops;
using plan::Step;

bool hasIndexType(const Node& node) {
  return node.input(0).dtype() == DType::int32 || node.input(0).dtype() == DType::int64;
}

/// A fold as three axes, if no axis that stays, and has a size, lies between those that go.
std::optional<kernels::Lines> linesOf(const Node& node) {
  const Value x = node.input(0);
  const Ints axes = node.has("axes") ? node.ints("axes") : Ints{node.integer("axis")};
  if (axes.empty() || !(isFilledFloatOrByte(node) || (hasIndexType(node) && isFilled(node))))
    return std::nullopt;
  const kernels::Lines lines{span(x, 0, axes.front()), span(x, axes.front(), axes.back() + 1),
                             span(x, axes.back() + 1, x.rank()),
                             hasIndexType(node) ? x.dtype() : realOf(node)};
  const bool isWhole = axes.size() == 1 || lines.outer * lines.inner == count(node.output());
  return isWhole ? std::optional(lines) : std::nullopt;
}

bool hasLines(const Node& node) { return linesOf(node).has_value(); }

/// For the kernels that need no widened copy.
kernels::Lines ownLinesOf(const Node& node) {
  kernels::Lines lines = *linesOf(node);
  lines.dtype = node.input(0).dtype();
  return lines;
}

template <Scalar function>
Kernel folding(const Step& step, int /*threads*/) {
  return kernels::fold(ownLinesOf(nodeOf(step)), function);
}

Kernel argExtreme(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::argExtreme(ownLinesOf(node), node.integer("least") != 0,
                             node.integer("last") != 0);
}

Kernel cumulating(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::cumSum(*linesOf(node), node.integer("exclusive") != 0,
                         node.integer("reversed") != 0);
}

bool isSortable(const Node& node) {
  return hasLines(node) && bitsOf(node.input(0).dtype()) <= 32 &&
         linesOf(node)->count <= UINT32_MAX;
}

Kernel sorting(const Step& step, int threads) {
  const Node& node = nodeOf(step);
  return kernels::argSort(*linesOf(node), node.dims()[0].get(), node.integer("descending") != 0,
                          threads);
}

}  // namespace

std::vector<Tuned> foldKernels() {
  return {
      {.op = &kMax, .make = folding<Scalar::max>, .takes = hasLines, .isNative = always},
      {.op = &kMin, .make = folding<Scalar::min>, .takes = hasLines, .isNative = always},
      {.op = &kArgMax, .make = argExtreme, .takes = hasLines, .isNative = always},
      {.op = &kArgSort, .make = sorting, .takes = isSortable, .isNative = hasIndexType},
      {.op = &kCumSum,
       .make = cumulating,
       .takes = [](const Node& node) { return hasLines(node) && bitsOf(node.dtype()) > 8; },
       .isNative = hasIndexType},
      {.op = &kSum,
       .make = folding<Scalar::add>,
       .takes = [](const Node& node) { return hasIndexType(node) && hasLines(node); },
       .isNative = always},
  };
}

}  // namespace regrad::backends
