#include "backends/cpu/updates.hpp"

#include "backends/cpu/operands.hpp"
#include "kernels/optimizers.hpp"
#include "kernels/table_rows.hpp"
#include "ops/compact.hpp"
#include "ops/table_rows.hpp"

namespace regrad::backends {
namespace {

using plan::Step;

bool updatesOwnInput(size_t output, size_t input) { return output == input; }

Kernel findingPlaces(const Step& step, int /*threads*/) {
  const Node& node = nodeOf(step);
  return kernels::places(count(node.input(0)), count(node.input(1)), node.integer("size"));
}

bool putsSomeRows(const Node& node) {
  return isFilled(node) && node.input(2).shape() != node.shape();
}

Kernel puttingRows(const Step& step, int /*threads*/) {
  const Value table = nodeOf(step).input(0);
  return kernels::putRows(count(nodeOf(step).input(1)), table.dim(0).get(),
                          bytesOf(table.dtype(), span(table, 1, table.rank())));
}

template <Kernel (*make)(int64_t, Compact)>
Kernel recoding(const Step& step, int /*threads*/) {
  return make(count(nodeOf(step).input(0)), ops::formatsOf(nodeOf(step))[0]);
}

Kernel updatingCompactly(const Step& step, int /*threads*/) {
  return kernels::compactUpdate(count(nodeOf(step).input(0)), ops::formatsOf(nodeOf(step)));
}

}  // namespace

std::vector<Tuned> updateKernels() {
  return {
      {.op = &ops::kPlaces, .make = findingPlaces, .takes = isFilled, .isNative = always},
      {.op = &ops::kPutRows,
       .make = puttingRows,
       .takes = putsSomeRows,
       .isNative = always,
       .overwrites = updatesOwnInput},
      {.op = &ops::kCompress, .make = recoding<kernels::compress>, .takes = isFilledFloat32},
      {.op = &ops::kDecompress,
       .make = recoding<kernels::decompress>,
       .takes = isFilled,
       .isNative = always},
      {.op = &ops::kCompactUpdate,
       .make = updatingCompactly,
       .takes = isFilledFloat32,
       .overwrites = updatesOwnInput},
  };
}

}  // namespace regrad::backends
