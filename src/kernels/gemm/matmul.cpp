#include "kernels/matmul.hpp"

#include <algorithm>

#include "base/forced_paths.hpp"
#include "kernels/gemm/blocking.hpp"
#include "kernels/gemm/half_operand.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/pairs.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/real.hpp"

// Each task owns a block of c. For each block of the sum it packs its part of b into L2, and runs
// the rows of a past it. Tasks share nothing that is written, so only a split sum needs a barrier.

namespace regrad::kernels {
namespace {

using namespace gemm;

constexpr int64_t kPackedTogether = 256;  ///< columns, by one task

/// The most terms in a block of the sum.
template <class T>
int64_t blockDepth(const Product& p) {
  constexpr int64_t kNarrowDepth = 8 * kBlockDepth<T>;  // the columns of a narrow b fill L1
  constexpr int64_t kSkinny = 64;
  if (isNarrow(p)) return kNarrowDepth;
  // Each block is a trip of c through the caches.
  if (p.a.column == 1 || p.paired) return 2 * kBlockDepth<T>;
  // A skinny product has too little work to hide the misses on a column-major a, so it keeps a
  // block of both operands in L1. In float64, it has twice the work.
  return std::min(p.m, p.n) <= kSkinny && !kIsDouble<T> ? kStridedDepth : kBlockDepth<T>;
}

/// A long sum with a small result is cut into parts, to make enough tasks for many cores.
template <class T>
int64_t partsOfSum(const Product& p) {
  constexpr int64_t kEnoughTasks = 32, kTaskSide = 64, kLeastDepth = 2 * kBlockDepth<T>;
  if (!p.batch.empty() || p.accumulates) return 1;
  const int64_t tasks = ceilDiv(p.m, kTaskSide) * ceilDiv(p.n, kTaskSide);
  // A weight's gradient sums over samples. Cut there, a thread reads the ones that it wrote.
  const bool halves = p.a.column != 1 && p.m * p.n <= 4 * kBlockElements<T>;
  return partsUpTo(
      std::min(p.k / kLeastDepth, std::max<int64_t>(kEnoughTasks / tasks, halves ? 2 : 1)));
}

/// The distance between the panels of a prepacked b, each of which spans the whole sum. The gap
/// keeps the panels of one block from falling in the same sets of L2.
template <class T>
int64_t prepackedPanelStride(const Product& p) {
  const int64_t rows = p.elementsOf(p.k);
  return (rows % 512 == 0 ? rows + rows / 32 + 1 : rows) * tileShape<T>().columns;
}

template <class T>
void pack(const Product& p, const Matrix<T>& b, T* to, int64_t panelStride) {
  if constexpr (!kIsDouble<T>) {
    if (p.paired) return packPairedPanels(b, to, panelStride);
  }
  packPanels(b, to, panelStride);
}

template <class T>
class MatmulPlan {
 public:
  MatmulPlan(Product product, int threads, bool prepacked, const Epilogue& epilogue = {},
             DType bType = DType::float32)
      : p_(std::move(product)), epilogue_(epilogue) {
    // A product of few rows or columns waits for memory, and takes as long as a larger one.
    const double work = static_cast<double>(p_.count() * p_.k) *
                        static_cast<double>(std::max<int64_t>(p_.m, 4) * roundUp(p_.n, 4));
    const int useful = usefulThreads(work, threads);
    workers_ = useful == 1 ? 1 : threads;

    parts_ = Split::into(partsOfSum<T>(p_), p_.k, kLine<T>);
    depth_ = Split::atMost(blockDepth<T>(p_), parts_.largest(), kLine<T>).largest();
    grid_ = chooseGrid(tile_, p_.m, p_.n, p_.k, cachedElements<T>() / p_.elementsOf(depth_),
                       p_.count() * parts_.count(), useful);
    sums_ = PartialSums<T>(parts_.count(), p_.m, p_.n, scratch_);
    planLeft();
    if (isHalf(bType)) {
      planHalfRight(bType, prepacked);
    } else {
      prepacked ? planPrepackedRight() : planRight();
    }
  }

  size_t scratchBytes() const { return scratch_.bytes(); }

  void run(const Call& call) const {
    runTasks(call.pool, taskCount(), workers_ > 1,
             [&](int64_t task, int worker) { runTask(call, task, worker); });
    sums_.combine({call.out<T>(0), p_.c.row}, call);
  }

 private:
  /// How the micro-kernel gets a block of b.
  enum class Right { inPlace, packed, prepacked, narrow };

  /// The parts of a, b and c that make one block of c, or one block of its sum.
  struct Operands {
    Matrix<T> a, b;
    Rows<T> c;
    int64_t term = 0, column = 0;  ///< where b starts

    Operands terms(int64_t first, int64_t most) const {
      const Range sum{first, std::min(most, a.columns - first)};
      return {a.part({0, a.rows}, sum), b.part(sum, {0, b.columns}), c, term + first, column};
    }
  };

  void planLeft() {
    // A chunk is whole tiles and whole cache lines, and takes a small share of L2. The runs of a
    // column-major one must be long enough to come from memory at full speed.
    const int64_t least = (p_.a.column == 1 ? 3 : 6) * kLine<T>;
    chunkRows_ = roundUp(ceilDiv(kBlockElements<T> / 10, depth_), least);
    const int64_t elements = p_.elementsOf(depth_);
    // Read in place, a column-major a costs a cache line a term for each panel, and more if those
    // lines crowd a few sets of L2.
    const bool columnMajor = p_.m > 1 && p_.a.row == 1 && p_.a.column > kLine<T>;
    const int64_t panels = ceilDiv(grid_.columns.largest(), tile_.columns);
    const bool conflicts = (p_.a.column & -p_.a.column) * depth_ > cachedElements<T>();
    copiesLeft_ =
        p_.paired || (columnMajor && (panels > (conflicts ? 1 : 4) || takenByForce(Path::packing)));
    left_ = p_.a;
    if (copiesLeft_) {
      const bool byColumns = p_.paired && p_.a.column != 1;
      left_ = byColumns ? Strides{1, staggered<T>(chunkRows_)} : Strides{staggered<T>(elements), 1};
      leftBlock_ = scratch_.reserve(left_(chunkRows_, elements), workers_);
    }
    steps_ = evenSteps(isNarrow(p_) ? 1 : elements, left_.column);
  }

  void planRight() {
    const int64_t columns = grid_.columns.largest();
    const bool wholeVectors = !p_.paired && p_.b.column == 1 && p_.n % tile_.lanes == 0;
    const bool seldomReread = grid_.rows.largest() <= 2 * tile_.rows;
    // A panel of float64 has whole cache lines, so packing one gains less.
    const bool compact =
        p_.b.row <= (kIsDouble<T> ? 64 : tile_.columns) || p_.b.row * depth_ <= 4096;  // half of L1
    if (isNarrow(p_)) {
      right_ = Right::narrow;
      rightBlock_ = scratch_.reserve(depth_ * columns, workers_);
    } else if (wholeVectors && (seldomReread || compact) && !takenByForce(Path::packing)) {
      right_ = Right::inPlace;
    } else {
      right_ = Right::packed;
      rightBlock_ =
          scratch_.reserve(p_.elementsOf(depth_) * roundUp(columns, tile_.columns), workers_);
    }
  }

  void planPrepackedRight() {
    right_ = Right::prepacked;
    // These strides are right for the first column of each panel, which is where blocks start.
    p_.b = {p_.elementsOf(tile_.columns), prepackedPanelStride<T>(p_) / tile_.columns};
  }

  void planHalfRight(DType bType, bool prepacked) {
    half_.emplace(bType, p_, prepacked ? prepackedPanelStride<T>(p_) : 0);
    p_.b = {0, 0};  // every block of b keeps the address of the whole
    rightBlock_ = scratch_.reserve(
        p_.elementsOf(depth_) * roundUp(grid_.columns.largest(), tile_.columns), workers_);
  }

  int64_t taskCount() const { return p_.count() * parts_.count() * grid_.count(); }

  Operands operandsOf(const Call& call, int64_t task) const {
    const Range rows = grid_.rowsOf(task);
    const Range columns = grid_.columnsOf(task);
    const int64_t part = task / grid_.count() % parts_.count();
    const Range sum = parts_[part];
    const BatchAxis offsets = p_.offsetsOf(task / grid_.count() / parts_.count());
    const Matrix<T> a{call.in<T>(p_.swapped ? 1 : 0) + offsets.a, p_.m, p_.k, p_.a};
    const Matrix<T> b{call.in<T>(p_.swapped ? 0 : 1) + offsets.b, p_.k, p_.n, p_.b};
    const Rows<T> c = sums_.part(part, {call.out<T>(0) + offsets.c, p_.c.row}, call);
    return {a.part(rows, sum),
            b.part(sum, columns),
            {c[rows.begin] + columns.begin, c.stride},
            sum.begin,
            columns.begin};
  }

  void runTask(const Call& call, int64_t task, int worker) const {
    const Operands whole = operandsOf(call, task);
    const int64_t terms = whole.a.columns;
    for (int64_t first = 0; first < terms; first += depth_) {
      const Operands now = whole.terms(first, depth_);
      const Block<T> block{.rows = now.a.rows,
                           .columns = now.b.columns,
                           .depth = right_ == Right::narrow ? 1 : p_.elementsOf(now.a.columns),
                           .a = {now.a.data, left_.row},
                           .steps = steps_.data(),
                           .b = panelsOf(now, rightBlock_.in(call, worker)),
                           .c = now.c,
                           .accumulate = first > 0 || p_.accumulates,
                           .terms = p_.paired ? Terms::pairs : Terms::floats};
      if (right_ == Right::narrow) {
        multiplyNarrow(block, now.a.columns);
        continue;
      }
      // A worker's tasks are mostly consecutive.
      Operands next{};
      if (first + depth_ < terms) {
        next = whole.terms(first + depth_, depth_);
      } else if (task + 1 < taskCount()) {
        next = operandsOf(call, task + 1).terms(0, depth_);
      }
      if constexpr (!kIsDouble<T>) {
        const Matrix<T> b = next.b;
        if (half_ && b.data != nullptr)
          next.b = half_->memoryOf(b.data, {next.term, b.rows}, {next.column, b.columns});
      }
      multiplyByChunks(call, block, now.a, next, leftBlock_.in(call, worker),
                       first + depth_ >= terms);
    }
  }

  Panels<T> panelsOf(const Operands& now, T* scratch) const {
    const Matrix<T>& b = now.b;
    const int64_t width = tile_.columns;
    if (right_ == Right::prepacked) return {b.data, width, p_.b.column * width};
    if (right_ == Right::inPlace) return {b.data, b.strides.row, width};
    if (right_ == Right::narrow) {
      if (b.strides.row == 1) return {b.data, 1, b.strides.column};
      copyMatrix(b.transposed(), scratch, b.rows);
      return {scratch, 1, b.rows};
    }
    const int64_t panelStride = p_.elementsOf(b.rows) * width;
    if (!half_) {
      pack(p_, b, scratch, panelStride);
    } else if constexpr (!kIsDouble<T>) {
      half_->pack(b.data, {now.term, b.rows}, {now.column, b.columns}, scratch, panelStride);
    }
    return {scratch, width, panelStride};
  }

  void copyLeft(const Matrix<T>& chunk, T* to) const {
    const int64_t stride = std::max(left_.row, left_.column);
    if constexpr (!kIsDouble<T>) {
      if (p_.paired) return pairColumns(chunk, to, stride);
    }
    copyMatrix(chunk, to, stride);
  }

  /// Piece `i` of the memory of a block of b, of so many `pieces`.
  Matrix<T> pieceOf(Matrix<T> b, int64_t i, int64_t pieces) const {
    if (right_ == Right::prepacked) {
      const int64_t width = tile_.columns;
      b = {b.data, ceilDiv(b.columns, width), b.rows * p_.b.row, {p_.b.column * width, 1}};
    }
    if (b.strides.column != 1) b = b.transposed();
    const int64_t first = b.rows * i / pieces;
    return b.part({first, b.rows * (i + 1) / pieces - first}, {0, b.columns});
  }

  /// Each chunk of rows fetches the next one, and the last few fetch the start of the `next` block.
  void multiplyByChunks(const Call& call, Block<T> block, const Matrix<T>& a, const Operands& next,
                        T* scratch, bool completes) const {
    const auto chunkOf = [&](const Matrix<T>& matrix, int64_t row) {
      return matrix.part({row, std::min(chunkRows_, matrix.rows - row)}, {0, matrix.columns});
    };
    const Rows<T> c = block.c;
    const std::optional<Ending<T>> ending =
        completes ? epilogue_.ending<T>(call, (c.data - call.out<T>(0)) % p_.n) : std::nullopt;
    if (ending) block.ending = &*ending;
    // Any earlier, and the next block of b would be out of L2 again before it is packed.
    const int64_t fetching = std::min<int64_t>(ceilDiv(a.rows, chunkRows_), 4);
    for (int64_t row = 0; row < a.rows; row += chunkRows_) {
      const Matrix<T> chunk = chunkOf(a, row);
      Lookahead ahead(tile_.countIn(chunk.rows, block.columns));
      if (row + chunkRows_ < a.rows) {
        ahead.add(chunkOf(a, row + chunkRows_));
      } else if (next.a.data != a.data) {
        ahead.add(chunkOf(next.a, 0));
      }
      const int64_t piece = fetching - ceilDiv(a.rows - row, chunkRows_);
      if (piece >= 0 && next.b.data != nullptr) ahead.add(pieceOf(next.b, piece, fetching));
      if (completes && epilogue_.residual >= 0) {
        const T* residual = call.in<T>(epilogue_.residual) + (c[row] - call.out<T>(0));
        ahead.add(Matrix<T>{residual, chunk.rows, block.columns, {p_.n, 1}});
      }
      block.rows = chunk.rows;
      block.a.data = chunk.data;
      block.c.data = c[row];
      block.ahead = &ahead;
      if (copiesLeft_) {
        block.a.data = scratch;
        copyLeft(chunk, scratch);
      }
      multiply(block);
      if (completes && !ending) finish(epilogue_, call, c[row], chunk.rows, block.columns, p_.n);
    }
  }

  Product p_;
  Epilogue epilogue_;
  TileShape tile_ = tileShape<T>();
  int workers_;
  Split parts_;
  int64_t depth_;  ///< of a block
  Grid grid_;
  Right right_ = Right::packed;
  std::optional<HalfOperand> half_;
  bool copiesLeft_ = false;
  Strides left_{};  ///< of a, as the micro-kernel reads it
  int64_t chunkRows_ = 0;
  Ints steps_;
  ScratchLayout<T> scratch_;
  Region<T> leftBlock_;
  Region<T> rightBlock_;
  PartialSums<T> sums_;
};

/// Computes the transpose of c into scratch, and then turns it round.
template <class T>
Kernel throughTranspose(const Product& p, int threads) {
  Product turned = transposed(p);
  turned.c = {p.m, 1};
  const MatmulPlan<T> plan(turned, threads, false);
  return {[p, plan](const Call& call) {
            void* const transpose = call.scratch + plan.scratchBytes();
            plan.run({call.inputs, &transpose, call.scratch, call.pool});
            copyMatrix<T>({static_cast<T*>(transpose), p.m, p.n, {1, p.m}}, call.out<T>(0),
                          p.c.row);
          },
          plan.scratchBytes() + p.m * p.n * sizeof(T)};
}

template <class T>
Kernel zeroProduct(const Product& p) {
  return {[p](const Call& call) {
    for (int64_t matrix = 0; !p.accumulates && p.n > 0 && matrix < p.count(); ++matrix) {
      T* c = call.out<T>(0) + p.offsetsOf(matrix).c;
      for (int64_t i = 0; i < p.m; ++i) std::fill_n(c + i * p.c.row, p.n, T{0});
    }
  }};
}

bool readsPanels(const Product& p) { return !p.swapped && !isNarrow(p) && !prefersTranspose(p); }

/// A plan finishes its blocks itself where it writes the rows of c, whole and in one part.
template <class T>
Kernel planned(const MatmulShape& shape, const Product& p, int threads, bool prepacked) {
  const auto kernelWith = [&](const Epilogue& epilogue) -> Kernel {
    const auto plan =
        std::make_shared<const MatmulPlan<T>>(p, threads, prepacked, epilogue, shape.bType);
    return {[plan](const Call& call) { plan->run(call); }, plan->scratchBytes()};
  };
  if (readsPanels(p) && partsOfSum<T>(p) == 1) {
    return kernelWith(shape.epilogue);
  }
  Kernel kernel = prefersTranspose(p) ? throughTranspose<T>(p, threads) : kernelWith({});
  return thenFinish<T>(std::move(kernel), shape.epilogue, product(shape.batch) * shape.m, shape.n);
}

bool hasNoTerms(const Product& p) { return p.count() == 0 || p.m == 0 || p.n == 0 || p.k == 0; }

MatmulShape inFloat32(MatmulShape shape) {
  shape.bType = DType::float32;
  return shape;
}

/// All of b, as input `index`.
Converted wholeRight(const MatmulShape& shape, size_t index) {
  Ints sizes = shape.batch;
  sizes.insert(sizes.end(), {shape.k, shape.n});
  int64_t extent = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    extent += (sizes[axis] - 1) * shape.bStrides[axis];
  return {index, shape.bType, product(sizes) == 0 ? 0 : extent};
}

/// A small b is widened once. A large one would come from memory, which costs more than widening
/// it, and keeps its type. Pairs have 16 bits a term as they are.
Prepacked prepackedHalves(const MatmulShape& shape, const Product& p, int threads) {
  if (hasNoTerms(p) || !readsPanels(p) || p.paired ||
      (p.k * p.n < 4 * kBlockElements<float> && !takenByForce(Path::packing))) {
    Prepacked wide = prepackedMatmul(inFloat32(shape), threads);
    wide.pack = throughFloat32(wide.pack, {1, 1, {wholeRight(shape, 0)}});
    return wide;
  }
  const int64_t width = tileShape<float>().columns, stride = prepackedPanelStride<float>(p);
  const auto arrange = [=, half = HalfOperand(shape.bType, p)](const Call& call) {
    const Split split = Split::atMost(kPackedTogether, p.n, width);
    call.pool.run(split.count(), [&](int64_t task, int) {
      half.arrange(call.inputs[0], split[task], call.outputs[0], stride);
    });
  };
  return {.pack = {arrange},
          .packedBytes = ceilDiv(p.n, width) * stride * sizeof(uint16_t),
          .format = "halves " + toString({width, p.k, p.n, p.b.row, p.b.column}),
          .kernel = planned<float>(shape, p, threads, true)};
}

template <class T>
Prepacked prepackedPanels(const MatmulShape& shape, const Product& p, int threads) {
  const int64_t width = tileShape<T>().columns;
  const int64_t stride = prepackedPanelStride<T>(p);
  const auto packAll = [=](const Call& call) {
    const Split split = Split::atMost(kPackedTogether, p.n, width);
    call.pool.run(split.count(), [&](int64_t task, int) {
      const Range columns = split[task];
      pack<T>(p, {call.in<T>(0) + p.b(0, columns.begin), p.k, columns.size, p.b},
              call.out<T>(0) + columns.begin / width * stride, stride);
    });
  };
  return {
      .pack = {packAll},
      .packedBytes = ceilDiv(p.n, width) * stride * sizeof(T),
      .format = "panels " + toString({sizeof(T), width, p.k, p.n, p.b.row, p.b.column, p.paired}),
      .kernel = planned<T>(shape, p, threads, true)};
}

}  // namespace

Kernel matmul(const MatmulShape& shape, int threads) {
  const Product p = canonical(shape);
  if (isHalf(shape.bType) && !hasNoTerms(p) && !(p.batch.empty() && readsPanels(p)))
    return throughFloat32(matmul(inFloat32(shape), threads), {2, 1, {wholeRight(shape, 1)}});
  return withReal(shape.bType, [&]<class T>(T) {
    return hasNoTerms(p) ? zeroProduct<T>(p) : planned<T>(shape, p, threads, false);
  });
}

Prepacked prepackedMatmul(const MatmulShape& shape, int threads) {
  const Product p = canonical(shape);
  if (isHalf(shape.bType)) return prepackedHalves(shape, p, threads);
  if (hasNoTerms(p) || !readsPanels(p)) {
    const int64_t count = hasNoTerms(p) ? 0 : wholeRight(shape, 1).count;
    return withCopiedOperand(matmul(shape, threads), bytesOf(shape.bType, count));
  }
  return withReal(shape.bType, [&]<class T>(T) { return prepackedPanels<T>(shape, p, threads); });
}

}  // namespace regrad::kernels
