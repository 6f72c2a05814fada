#include "kernels/matmul.hpp"

#include <algorithm>

#include "kernels/gemm/blocking.hpp"
#include "kernels/gemm/pack.hpp"

// Each task owns a block of c. For each block of the sum it packs its part of b into L2, and runs
// the rows of a past it. Tasks share nothing that is written, so a product needs no barrier.

namespace regrad::kernels {
namespace {

using namespace gemm;

struct BatchAxis {
  int64_t size;
  int64_t a, b, c;  ///< strides
};

/// A product whose c has adjacent columns.
struct Product {
  std::vector<BatchAxis> batch;
  int64_t m, n, k;
  Strides a, b, c;
  bool swapped = false;  ///< stands for the transpose, so that `a` is input 1 and `b` input 0

  int64_t count() const {
    int64_t count = 1;
    for (const BatchAxis& axis : batch) count *= axis.size;
    return count;
  }

  /// Where one matrix of the batch starts in each operand.
  BatchAxis offsetsOf(int64_t matrix) const {
    BatchAxis offsets{};
    for (auto axis = batch.rbegin(); axis != batch.rend(); matrix /= axis->size, ++axis) {
      const int64_t index = matrix % axis->size;
      offsets.a += index * axis->a;
      offsets.b += index * axis->b;
      offsets.c += index * axis->c;
    }
    return offsets;
  }
};

Product canonical(const MatmulShape& shape) {
  const size_t rank = shape.batch.size();
  const auto matrix = [&](const Ints& strides) {
    return Strides{strides[rank], strides[rank + 1]};
  };
  Product p{{},
            shape.m,
            shape.n,
            shape.k,
            matrix(shape.aStrides),
            matrix(shape.bStrides),
            matrix(shape.cStrides)};
  if (p.k == 1) p.a.column = p.b.row = 1;

  const bool sumsColumns = p.m > 1 && p.c.row == 1 && p.a.row == 1;
  if (p.n == 1 ? sumsColumns : p.c.column != 1) {
    p = {{}, p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c.transposed(), true};
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape.batch[axis] == 1) continue;
    p.batch.push_back(
        {shape.batch[axis], shape.aStrides[axis], shape.bStrides[axis], shape.cStrides[axis]});
    if (p.swapped) std::swap(p.batch.back().a, p.batch.back().b);
  }

  // Matrices that share b, and follow each other in a and c, are one taller matrix.
  for (; !p.batch.empty() && p.m > 1; p.batch.pop_back()) {
    const BatchAxis& axis = p.batch.back();
    if (axis.b != 0 || axis.a != p.m * p.a.row || axis.c != p.m * p.c.row) break;
    p.m *= axis.size;
  }
  return p;
}

/// Whether vectors lie along the sum, and not along the rows of c.
bool isNarrow(const Product& p) { return p.n <= kNarrowColumns && p.a.column == 1 && p.k >= 32; }

/// A long sum with a small result is cut into parts, to make enough tasks for many cores.
int64_t partsOfSum(const Product& p) {
  constexpr int64_t kEnoughTasks = 32, kTaskSide = 64, kLeastDepth = 512;
  if (!p.batch.empty()) return 1;
  return std::min(p.k / kLeastDepth,
                  kEnoughTasks / (ceilDiv(p.m, kTaskSide) * ceilDiv(p.n, kTaskSide)));
}

/// The distance between the panels of a prepacked b, each of which spans the whole sum. The gap
/// keeps the panels of one block from falling in the same sets of L2.
int64_t prepackedPanelStride(int64_t k) {
  return (k % 512 == 0 ? k + k / 32 + 1 : k) * tileShape().columns;
}

class MatmulPlan {
 public:
  MatmulPlan(Product product, int threads, bool prepacked) : p_(std::move(product)) {
    const int64_t matrices = p_.count();
    // A product of few rows or columns waits for memory, and takes as long as a larger one.
    const double work = static_cast<double>(matrices * p_.k) *
                        static_cast<double>(std::max<int64_t>(p_.m, 4) * roundUp(p_.n, 4));
    const int useful = usefulThreads(work, threads);
    workers_ = useful == 1 ? 1 : threads;

    parts_ = Split::into(partsOfSum(p_), p_.k, kLineFloats);
    depth_ = isNarrow(p_) ? kNarrowDepth : kBlockDepth;
    const int64_t depth = Split::atMost(depth_, parts_.largest(), kLineFloats).largest();
    depth_ = roundUp(depth, kLineFloats);
    grid_ = chooseGrid(p_.m, p_.n, kBlockFloats / depth, matrices * parts_.count(), useful);
    sums_ = PartialSums(parts_.count(), p_.m, p_.n, scratch_);

    right_ = prepacked ? Right::prepacked : chooseRight();
    if (right_ == Right::packed || right_ == Right::narrow) {
      const int64_t width = isNarrow(p_) ? p_.n : roundUp(grid_.columns.largest(), tile_.columns);
      rightBlock_ = scratch_.reserve(depth_ * width, workers_);
    }
    // Read in place, a column-major a costs a cache line a term for each panel.
    copiesLeft_ = p_.a.column > kLineFloats && p_.a.row == 1 && p_.m > 1 &&
                  grid_.columns.largest() > 2 * tile_.columns;
    if (copiesLeft_) leftBlock_ = scratch_.reserve(kCopiedRows * staggered(depth_), workers_);
    steps_ = evenSteps(isNarrow(p_) ? 1 : depth, copiesLeft_ ? 1 : p_.a.column);
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    runTasks(call.pool, p_.count() * parts_.count() * grid_.count(), workers_ > 1,
             [&](int64_t task, int worker) { runTask(call, task, worker); });
    sums_.combine({call.out(0), p_.c.row}, call);
  }

 private:
  /// How the micro-kernel gets a block of b.
  enum class Right { inPlace, packed, prepacked, narrow };
  /// The columns of a narrow b fill L1.
  static constexpr int64_t kNarrowDepth = 2048;
  /// A multiple of every tile's height and of a cache line, whose copy takes a fifth of L2.
  static constexpr int64_t kCopiedRows = 48;

  Right chooseRight() const {
    if (isNarrow(p_)) return Right::narrow;
    if (p_.b.column != 1 || p_.n % tile_.lanes != 0) return Right::packed;
    const bool seldomReread = grid_.rows.largest() <= 2 * tile_.rows;
    const bool compact = p_.b.row <= tile_.columns || p_.b.row * depth_ <= 4096;  // half of L1
    return seldomReread || compact ? Right::inPlace : Right::packed;
  }

  void runTask(const Call& call, int64_t task, int worker) const {
    const Range rows = grid_.rowsOf(task);
    const Range columns = grid_.columnsOf(task);
    const int64_t part = task / grid_.count() % parts_.count();
    const BatchAxis offsets = p_.offsetsOf(task / grid_.count() / parts_.count());
    const float* a = call.in(p_.swapped ? 1 : 0) + offsets.a;
    const float* b = call.in(p_.swapped ? 0 : 1) + offsets.b;
    const Rows<float> c = sums_.part(part, {call.out(0) + offsets.c, p_.c.row}, call);

    const Range sum = parts_[part];
    for (int64_t first = sum.begin; first < sum.end(); first += depth_) {
      const Range terms{first, std::min(depth_, sum.end() - first)};
      const Block block{.rows = rows.size,
                        .columns = columns.size,
                        .depth = right_ == Right::narrow ? 1 : terms.size,
                        .a = {a + p_.a(rows.begin, first), p_.a.row},
                        .steps = steps_.data(),
                        .b = panelsOf(b, terms, columns, rightBlock_.in(call, worker)),
                        .c = {c[rows.begin] + columns.begin, c.stride},
                        .accumulate = first > sum.begin};
      if (right_ == Right::narrow) {
        multiplyNarrow(block, terms.size);
      } else if (copiesLeft_) {
        multiplyThroughCopy(block, leftBlock_.in(call, worker));
      } else {
        multiply(block);
      }
    }
  }

  Panels panelsOf(const float* b, Range terms, Range columns, float* scratch) const {
    const int64_t width = tile_.columns;
    if (right_ == Right::prepacked) {
      const int64_t stride = prepackedPanelStride(p_.k);
      return {b + columns.begin / width * stride + terms.begin * width, width, stride};
    }
    const float* corner = b + p_.b(terms.begin, columns.begin);
    if (right_ == Right::inPlace) return {corner, p_.b.row, width};
    if (right_ == Right::narrow) {
      if (p_.b.row == 1) return {corner, 1, p_.b.column};
      copyMatrix({corner, columns.size, terms.size, p_.b.transposed()}, scratch, terms.size);
      return {scratch, 1, terms.size};
    }
    packPanels({corner, terms.size, columns.size, p_.b}, scratch, terms.size * width);
    return {scratch, width, terms.size * width};
  }

  void multiplyThroughCopy(const Block& block, float* scratch) const {
    Block piece = block;
    piece.a = {scratch, staggered(block.depth)};
    for (int64_t row = 0; row < block.rows; row += kCopiedRows) {
      piece.rows = std::min(kCopiedRows, block.rows - row);
      piece.c.data = block.c[row];
      copyMatrix({block.a[row], piece.rows, block.depth, p_.a}, scratch, piece.a.stride);
      multiply(piece);
    }
  }

  Product p_;
  TileShape tile_ = tileShape();
  int workers_;
  Split parts_;
  int64_t depth_;  ///< of a block
  Grid grid_;
  Right right_;
  bool copiesLeft_;
  Ints steps_;
  ScratchLayout scratch_;
  Region leftBlock_;
  Region rightBlock_;
  PartialSums sums_;
};

Kernel zeroProduct(const Product& p) {
  return {[p](const Call& call) {
    for (int64_t matrix = 0; p.n > 0 && matrix < p.count(); ++matrix) {
      float* c = call.out(0) + p.offsetsOf(matrix).c;
      for (int64_t i = 0; i < p.m; ++i) std::fill_n(c + i * p.c.row, p.n, 0.0f);
    }
  }};
}

bool hasNoTerms(const Product& p) { return p.count() == 0 || p.m == 0 || p.n == 0 || p.k == 0; }

}  // namespace

Kernel matmul(const MatmulShape& shape, int threads) {
  const Product p = canonical(shape);
  return hasNoTerms(p) ? zeroProduct(p) : kernelOf(MatmulPlan(p, threads, false));
}

Prepacked prepackedMatmul(const MatmulShape& shape, int threads) {
  const Product p = canonical(shape);
  if (hasNoTerms(p)) return withCopiedOperand(zeroProduct(p), 0);
  if (p.swapped || isNarrow(p)) {
    const int64_t last = (shape.k - 1) * shape.bStrides[0] + (shape.n - 1) * shape.bStrides[1];
    return withCopiedOperand(matmul(shape, threads), last + 1);
  }
  const int64_t width = tileShape().columns;
  const int64_t stride = prepackedPanelStride(p.k);
  const auto pack = [=](const Call& call) {
    const Split split = Split::atMost(kBlockFloats / kBlockDepth, p.n, width);
    call.pool.run(split.count(), [&](int64_t task, int) {
      const Range columns = split[task];
      packPanels({call.in(0) + p.b(0, columns.begin), p.k, columns.size, p.b},
                 call.out(0) + columns.begin / width * stride, stride);
    });
  };
  return {.pack = {pack},
          .packedBytes = ceilDiv(p.n, width) * stride * sizeof(float),
          .format = "panels " + toString({width, p.k, p.n, p.b.row, p.b.column}),
          .kernel = kernelOf(MatmulPlan(p, threads, true))};
}

}  // namespace regrad::kernels
