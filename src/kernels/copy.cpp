#include <algorithm>
#include <cstring>

#include "base/forced_paths.hpp"
#include "kernels/copy_block.hpp"
#include "kernels/movement.hpp"
#include "kernels/strided.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels {
namespace {

constexpr int64_t kTransposeSide = 128;  // a square of the source and of the result stay in L2
constexpr int64_t kLineElements = 16;

Strided reordered(const Strided& arrays, const Ints& order) {
  return {permuted(arrays.shape, order),
          {permuted(arrays.strides[0], order), permuted(arrays.strides[1], order)}};
}

/// The piece's source and result over two axes or more, in the result's order. But where the
/// source is contiguous along an axis other than the last, that one comes second to last.
Strided arrangeAxes(const CopyPiece& piece) {
  Ints order = sequence(0, std::ssize(piece.shape));
  std::ranges::sort(order, std::greater(), [&](int64_t axis) { return piece.toStrides[axis]; });
  Strided arrays = mergeAxes(reordered({piece.shape, {piece.fromStrides, piece.toStrides}}, order));
  const Ints& from = arrays.strides[0];
  if (from.size() == 1) {
    return {{1, arrays.shape[0]}, {{0, from[0]}, {0, arrays.strides[1][0]}}};
  }
  order = sequence(0, std::ssize(from));
  if (std::abs(from.back()) > 1) {
    std::stable_partition(order.begin(), order.end() - 1,
                          [&](int64_t axis) { return from[axis] != 1; });
  }
  return reordered(arrays, order);
}

/// One piece, cut into numbered blocks of its last two axes.
class PieceCopy {
 public:
  PieceCopy(const CopyPiece& piece, size_t input, int64_t elementBytes)
      : input_(input), elementBytes_(elementBytes), toOffset_(piece.toOffset) {
    const Strided arrays = arrangeAxes(piece);
    const size_t row = arrays.shape.size() - 2;
    const Ints& from = arrays.strides[0];
    const Ints& to = arrays.strides[1];
    rows_ = arrays.shape[row];
    columns_ = arrays.shape[row + 1];
    const bool transposes = from[row] == 1 && std::abs(from[row + 1]) > 1;
    const auto most = [](int64_t usual) { return isForced(Path::blocks) ? kLineElements : usual; };
    const int64_t columns = evenPiece(
        columns_, most(transposes ? std::max(kTransposeSide, itemsPerTask(rows_)) : kTaskElements),
        kLineElements);
    const int64_t rows =
        evenPiece(rows_, most(itemsPerTask(columns)), transposes ? kLineElements : 1);
    block_ = {rows, columns, from[row], from[row + 1], to[row], to[row + 1]};
    copier_ = blockCopier(block_, elementBytes);
    for (size_t axis = 0; axis < row + 2; ++axis) {
      const int64_t step = axis < row ? 1 : axis == row ? rows : columns;
      grid_.push_back({ceilDiv(arrays.shape[axis], step), from[axis] * step, to[axis] * step});
      blocks_ *= grid_.back().blocks;
    }
    blocksPerTask_ = isForced(Path::threads) ? 2 : itemsPerTask(rows * columns);
  }

  int64_t tasks() const { return ceilDiv(blocks_, blocksPerTask_); }

  void run(const Call& call, int64_t task) const {
    const size_t rank = grid_.size();
    Index index;
    int64_t from = 0;
    int64_t to = toOffset_;
    int64_t rest = task * blocksPerTask_;
    const int64_t count = std::min(blocksPerTask_, blocks_ - rest);
    for (size_t axis = rank; axis-- > 0; rest /= grid_[axis].blocks) {
      index[axis] = rest % grid_[axis].blocks;
      from += index[axis] * grid_[axis].from;
      to += index[axis] * grid_[axis].to;
    }
    for (int64_t i = 0; i < count; ++i) {
      CopyBlock block = block_;
      block.rows = std::min(block.rows, rows_ - index[rank - 2] * block.rows);
      block.columns = std::min(block.columns, columns_ - index[rank - 1] * block.columns);
      copier_(call.in<std::byte>(input_) + from * elementBytes_,
              call.out<std::byte>(0) + to * elementBytes_, block);
      for (size_t axis = rank; axis-- > 0; index[axis] = 0) {
        from += grid_[axis].from;
        to += grid_[axis].to;
        if (++index[axis] < grid_[axis].blocks) break;
        from -= index[axis] * grid_[axis].from;
        to -= index[axis] * grid_[axis].to;
      }
    }
  }

 private:
  struct GridAxis {
    int64_t blocks;
    int64_t from;  // the strides between blocks
    int64_t to;
  };

  size_t input_;
  int64_t elementBytes_;
  int64_t toOffset_;
  int64_t rows_;
  int64_t columns_;
  CopyBlock block_;
  BlockCopier copier_;
  std::vector<GridAxis> grid_;
  int64_t blocks_ = 1;
  int64_t blocksPerTask_;
};

}  // namespace

Kernel copy(const std::vector<CopyPiece>& pieces, int64_t elementBytes, int64_t zeroCount) {
  std::vector<PieceCopy> copies;
  int64_t elements = 0;
  int64_t slices = 0;
  for (size_t input = 0; input < pieces.size(); ++input) {
    const int64_t count = product(pieces[input].shape);
    if (count == 0) continue;
    elements += count;
    slices = std::max(slices, copies.emplace_back(pieces[input], input, elementBytes).tasks());
  }
  // Task t of each piece is spread evenly over the job, so that the pieces of a concatenation along
  // an inner axis reach each part of the result from one thread, at about one time.
  struct Task {
    int64_t piece;
    int64_t number;
    int64_t turn;
  };
  std::vector<Task> tasks;
  for (int64_t piece = 0; piece < std::ssize(copies); ++piece) {
    const int64_t count = copies[piece].tasks();
    for (int64_t t = 0; t < count; ++t) tasks.push_back({piece, t, t * slices / count});
  }
  std::ranges::stable_sort(tasks, {}, &Task::turn);
  const int64_t elementsEach = elements / std::max<int64_t>(std::ssize(tasks), 1);

  return {[=](const Call& call) {
    forRanges(call.pool, zeroCount, 1, [&](int64_t begin, int64_t end) {
      std::memset(call.out<std::byte>(0) + begin * elementBytes, 0, (end - begin) * elementBytes);
    });
    forRanges(call.pool, std::ssize(tasks), elementsEach, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) copies[tasks[i].piece].run(call, tasks[i].number);
    });
  }};
}

}  // namespace regrad::kernels
