#include "backends/cpu/routed.hpp"

#include <bit>
#include <map>
#include <numeric>

#include "backends/cpu/operands.hpp"
#include "base/memory.hpp"
#include "kernels/packed_matmul.hpp"
#include "ops/routed.hpp"

// The rows of each route are copied together, and meet its matrix where that lies. A matrix that
// no row names is never read.

namespace regrad::backends {
namespace {

using plan::Step;

/// Kernels are made for a fixed number of rows, so there is one for each of a ladder of numbers,
/// and the rows of a route are padded to the next: by an eighth at the most.
class Router {
 public:
  /// `widths` are those of the two buffers of rows.
  Router(const Node& node, std::array<int64_t, 2> widths, FunctionRef<Kernel(int64_t rows)> make)
      : rows_(node.input(0).dim(0).get()), count_(node.dims()[0].get()), widths_(widths) {
    size_t most = 0;
    for (int64_t rows = 0; rows < rows_;) {
      rows = std::min(rows_, rows + std::max<int64_t>(rows / 8, 1));
      most = std::max(most, ladder_.emplace(rows, make(rows)).first->second.scratchBytes);
    }
    const auto place = [&](int64_t bytes) {
      return std::exchange(scratchBytes, scratchBytes + roundUp(bytes, int64_t{kAlignment}));
    };
    place((rows_ + count_ + 2) * int64_t{sizeof(int64_t)});
    for (size_t i = 0; i < 2; ++i) buffers_[i] = place(rows_ * widths[i] * int64_t{sizeof(float)});
    inner_ = place(static_cast<int64_t>(most));
  }

  /// Calls visit(route, its rows) for each route.
  template <class Visit>
  void forEach(const Call& call, Visit visit) const {
    const std::span routes(call.in<int64_t>(1), rows_);
    auto* order = reinterpret_cast<int64_t*>(call.scratch);
    int64_t* starts = order + rows_;
    std::fill_n(starts, count_ + 2, 0);
    for (const int64_t route : routes) {
      require(route >= 0 && route < count_, "index {} is out of range", route);
      ++starts[route + 2];
    }
    std::partial_sum(starts, starts + count_ + 2, starts);
    for (int64_t row = 0; row < rows_; ++row) order[starts[routes[row] + 1]++] = row;
    for (int64_t route = 0; route < count_; ++route) {
      visit(route, std::span<const int64_t>(order + starts[route], order + starts[route + 1]));
    }
  }

  float* buffer(const Call& call, size_t i) const {
    return reinterpret_cast<float*>(call.scratch + buffers_.at(i));
  }

  /// Buffer `i`, with these rows of `x`, and zeros up to the next number of the ladder.
  const float* filled(const Call& call, size_t i, const float* x,
                      std::span<const int64_t> rows) const {
    const int64_t width = widths_.at(i);
    float* next = buffer(call, i);
    for (const int64_t row : rows) next = std::copy_n(x + row * width, width, next);
    std::fill(next, buffer(call, i) + ladder_.lower_bound(std::ssize(rows))->first * width, 0.0F);
    return buffer(call, i);
  }

  void multiply(const Call& call, int64_t rows, const void* const* operands, void* result) const {
    ladder_.lower_bound(rows)->second.run({operands, &result, call.scratch + inner_, call.pool});
  }

  size_t scratchBytes = 0;

 private:
  int64_t rows_, count_;
  std::array<int64_t, 2> widths_;
  std::array<size_t, 2> buffers_{};
  size_t inner_ = 0;
  std::map<int64_t, Kernel> ladder_;
};

int64_t blockSizeOf(const Node& node) {
  return node.input(2).dim(2).get() * 8 / node.integer("bits");
}

Kernel productOfRows(const Node& node, int64_t rows, int threads) {
  const int64_t k = node.input(0).dim(1).get(), n = node.output().dim(1).get();
  const bool transposed = node.integer("transposed") != 0;
  if (!node.has("bits")) {
    return kernels::matmul({{}, rows, n, k, {k, 1}, transposed ? Ints{1, k} : Ints{n, 1}, {n, 1}},
                           threads);
  }
  using enum kernels::PackedShape::Zeros;
  const auto zeros = node.inputs().size() < 5         ? middle
                     : isFloat(node.input(4).dtype()) ? real
                                                      : packed;
  return kernels::packedMatmul(
      {rows, transposed ? n : k, node.input(2).dim(1).get(), blockSizeOf(node),
       static_cast<int>(node.integer("bits")), zeros, transposed},
      threads);
}

Kernel routedProduct(const Step& step, int threads) {
  const Node& node = nodeOf(step);
  const int64_t n = node.output().dim(1).get();
  const Router router(node, {node.input(0).dim(1).get(), n},
                      [&](int64_t rows) { return productOfRows(node, rows, threads); });
  Ints strides;  // in bytes, from one matrix to the next in each part of the weights
  for (const Value part : std::span(node.inputs()).subspan(2)) {
    strides.push_back(bytesOf(part.dtype(), count(part)) / node.dims()[0].get());
  }
  const auto run = [=](const Call& call) {
    router.forEach(call, [&](int64_t route, std::span<const int64_t> rows) {
      if (rows.empty()) return;
      std::array<const void*, 4> operands = {router.filled(call, 0, call.in(0), rows)};
      for (size_t i = 0; i < strides.size(); ++i) {
        operands.at(i + 1) = call.in<std::byte>(i + 2) + route * strides[i];
      }
      float* y = router.buffer(call, 1);
      router.multiply(call, std::ssize(rows), operands.data(), y);
      for (const int64_t row : rows) std::copy_n(std::exchange(y, y + n), n, call.out(0) + row * n);
    });
  };
  return {run, router.scratchBytes};
}

Kernel routedOuter(const Step& step, int threads) {
  const Node& node = nodeOf(step);
  const int64_t n = node.output().dim(1).get(), k = node.output().dim(2).get();
  const Router router(node, {n, k}, [&](int64_t rows) {
    return kernels::matmul({{}, n, k, rows, {1, n}, {k, 1}, {k, 1}}, threads);
  });
  const auto run = [=](const Call& call) {
    router.forEach(call, [&](int64_t route, std::span<const int64_t> rows) {
      float* sum = call.out(0) + route * n * k;
      if (rows.empty()) {
        std::fill_n(sum, n * k, 0.0F);
        return;
      }
      const std::array<const void*, 2> operands = {router.filled(call, 0, call.in(0), rows),
                                                   router.filled(call, 1, call.in(2), rows)};
      router.multiply(call, std::ssize(rows), operands.data(), sum);
    });
  };
  return {run, router.scratchBytes};
}

bool isTaken(const Node& node) {
  if (node.dtype() != DType::float32 || !isFilled(node)) return false;
  return !node.has("bits") ||
         (blockSizeOf(node) >= 16 && std::has_single_bit(static_cast<uint64_t>(blockSizeOf(node))));
}

}  // namespace

std::vector<Tuned> routedKernels() {
  return {{.op = &ops::kRoutedMatmul, .make = routedProduct, .takes = isTaken},
          {.op = &ops::kRoutedOuter, .make = routedOuter, .takes = isTaken}};
}

}  // namespace regrad::backends
