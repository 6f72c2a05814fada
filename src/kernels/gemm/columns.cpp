#include "kernels/columns.hpp"

#include "base/element.hpp"
#include "base/error.hpp"
#include "kernels/gemm/microkernel.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels {
namespace {

template <class Element>
Kernel gatherFromPanels(const Indexing& at, size_t packedBytes) {
  const int64_t width = gemm::tileShape<float>().columns;
  const auto stride = static_cast<int64_t>(packedBytes / sizeof(Element)) / ceilDiv(at.size, width);
  return {[=](const Call& call) {
    const auto indexAt = [&](int64_t i) {
      return loadElement<int64_t>(at.indexType, call.inputs[1], i);
    };
    for (int64_t i = 0; i < at.count; ++i) {
      require(indexAt(i) >= -at.size && indexAt(i) < at.size,
              "index {} is out of range for an axis of size {}", indexAt(i), at.size);
    }
    forRanges(call.pool, at.count, at.outer, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = (indexAt(i) + at.size) % at.size;
        const Element* from = call.in<Element>(0) + column / width * stride + column % width;
        for (int64_t row = 0; row < at.outer; ++row)
          call.out<Element>(0)[row * at.count + i] = from[row * width];
      }
    });
  }};
}

}  // namespace

std::optional<Prepacked> prepackedColumns(const Indexing& indexing, DType dtype) {
  // A column has an element in each page of the matrix, so that none of its file could be let go.
  constexpr int64_t kLargeTable = int64_t{4} << 20, kManyColumns = 1024;
  const int64_t k = indexing.outer, n = indexing.size;
  if (indexing.inner != 1 || indexing.indexHasOuter || k == 1 || n < kManyColumns ||
      k * n < kLargeTable || (dtype != DType::float32 && !isHalf(dtype))) {
    return std::nullopt;
  }
  Prepacked table = prepackedMatmul(
      {.n = n, .k = k, .aStrides = {k, 1}, .bStrides = {n, 1}, .cStrides = {n, 1}, .bType = dtype},
      1);
  table.kernel = isHalf(dtype) ? gatherFromPanels<uint16_t>(indexing, table.packedBytes)
                               : gatherFromPanels<float>(indexing, table.packedBytes);
  return table;
}

}  // namespace regrad::kernels
