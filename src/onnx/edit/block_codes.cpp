#include "onnx/edit/block_codes.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "base/element.hpp"
#include "base/thread_pool.hpp"

namespace regrad::onnx {
namespace {

using Zeros = BlockScheme::Zeros;
using Block = std::span<const float>;

/// Rounds and clamps with no call and no branch.
float nearestCode(float x, float top) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has no fraction
  const float whole = x + kRounder - kRounder;
  return (std::abs(whole) - std::abs(whole - top) + top) / 2;
}

/// The numbers that the codes of one block can stand for.
struct Grid {
  float scale, zero;
  float top;  ///< the greatest code

  float value(float code) const { return scale * (code - zero); }
  float nearest(float x) const { return nearestCode(x * inverse() + zero, top); }
  float inverse() const { return std::isnormal(scale) ? 1 / scale : 0; }
};

/// The squared error of a block on a grid, and the scale that suits its codes best. Both count a
/// weight by `base` plus its magnitude, so that the large ones are not clipped for the others'
/// sake.
std::pair<float, float> trialOf(Block block, const Grid& grid, float base) {
  constexpr size_t kLanes = 4;  // sums that are apart, so that the compiler may use vectors
  std::array<float, kLanes> errors{}, along{}, squares{};
  const float inverse = grid.inverse();
  for (size_t i = 0; i < block.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const float x = block[i + lane], weight = base + std::abs(x);
      const float steps = nearestCode(x * inverse + grid.zero, grid.top) - grid.zero;
      const float error = x - grid.scale * steps;
      errors[lane] += weight * error * error;
      along[lane] += weight * x * steps;
      squares[lane] += weight * steps * steps;
    }
  }
  const auto sum = [](const auto& lanes) { return std::reduce(lanes.begin(), lanes.end()); };
  return {sum(errors), sum(squares) > 0 ? sum(along) / sum(squares) : grid.scale};
}

float asStored(float x, DType dtype) {
  double room = 0;
  storeElement(dtype, &room, 0, x);
  return loadElement<float>(dtype, &room, 0);
}

/// Tries the grid that spans the block, and some that are a little finer or coarser, each also with
/// its scale fitted by least squares.
Grid bestGrid(const BlockScheme& scheme, Block block) {
  const auto top = static_cast<float>((1 << scheme.bits) - 1), middle = (top + 1) / 2;
  const float low = std::min(0.F, std::ranges::min(block));
  const float high = std::max(0.F, std::ranges::max(block));
  Grid best{0, middle, top};
  float least = INFINITY;
  const auto attempt = [&](float scale, float zero) {
    const Grid grid{asStored(scale, scheme.dtype), zero, top};
    const auto [error, fitted] = trialOf(block, grid, (high - low) / 4);
    if (error < least) std::tie(best, least) = std::pair(grid, error);
    return fitted;
  };
  if (low == high) return best;
  for (const float spare : {0.F, 0.4F, 0.8F, -0.4F}) {
    if (scheme.zeros == Zeros::middle) {  // the greatest magnitude takes code 0, whatever its sign
      attempt(attempt((-low > high ? -low : -high) / (middle + spare), middle), middle);
    } else {
      const float scale = (high - low) / (top + spare);
      const float zero = std::clamp(std::round(-low / scale - spare / 2), 0.F, top);
      attempt(attempt(scale, zero), zero);
    }
  }
  return best;
}

/// One row of a matrix of codes.
class CodeRow {
 public:
  CodeRow(const BlockScheme& scheme, BlockCodes& matrix, int64_t row)
      : scheme_(scheme), matrix_(matrix), row_(row) {}

  Grid grid(int64_t block) const {
    const int64_t at = row_ * scheme_.blocks() + block;
    Grid grid{elementOf<float>(matrix_.scales, at), static_cast<float>(1 << (scheme_.bits - 1)),
              static_cast<float>(mask())};
    if (scheme_.zeros == Zeros::floating) grid.zero = elementOf<float>(matrix_.zeros, at);
    if (scheme_.zeros == Zeros::packed) grid.zero = read(matrix_.zeros, block);
    return grid;
  }

  int64_t index() const { return row_; }
  float code(int64_t input) const { return read(matrix_.codes, input); }

  /// Gives a block the codes that are nearest to these values.
  void set(int64_t block, const Grid& grid, Block values) {
    const int64_t at = row_ * scheme_.blocks() + block;
    storeElement(scheme_.dtype, matrix_.scales.mutable_data(), at, grid.scale);
    if (scheme_.zeros == Zeros::floating)
      storeElement(matrix_.zeros.dtype(), matrix_.zeros.mutable_data(), at, grid.zero);
    if (scheme_.zeros == Zeros::packed) write(bytesOf(matrix_.zeros), block, grid.zero);
    uint8_t* codes = bytesOf(matrix_.codes);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      write(codes, block * scheme_.block + i, grid.nearest(values[i]));
  }

 private:
  int mask() const { return (1 << scheme_.bits) - 1; }
  uint8_t* bytesOf(Tensor& packed) const {
    return static_cast<uint8_t*>(packed.mutable_data()) + packed.size() / scheme_.outputs * row_;
  }
  float read(Tensor& packed, int64_t i) const {
    const int64_t bit = i * scheme_.bits;
    return static_cast<float>(bytesOf(packed)[bit / 8] >> bit % 8 & mask());
  }
  void write(uint8_t* bytes, int64_t i, float code) const {
    const int64_t bit = i * scheme_.bits;
    uint8_t& byte = bytes[bit / 8];
    byte = (byte & ~(mask() << bit % 8)) | static_cast<int>(code) << bit % 8;
  }

  const BlockScheme& scheme_;
  BlockCodes& matrix_;
  int64_t row_;
};

// The old weights lie on their grids, so the nearest codes would undo each change of less than half
// a step, which is all of a usual adapter. Stochastic rounding keeps it on average. The chances of
// a row are spread evenly, so that it moves by as many steps as its changes add up to.
void addToRow(const BlockScheme& scheme, CodeRow row, const std::vector<float>& change) {
  constexpr double kGoldenRatio = 0.6180339887498949;
  double owed = std::fmod(kGoldenRatio * static_cast<double>(row.index()), 1);
  std::vector<float> exact(scheme.block), moved(scheme.block);
  for (int64_t block = 0; block < scheme.blocks(); ++block) {
    const Grid old = row.grid(block);
    for (int64_t i = 0, at = block * scheme.block; i < scheme.block; ++i, ++at) {
      const float code = at < scheme.inputs ? row.code(at) : old.zero;
      const float steps = change[at] * old.inverse();
      owed += std::abs(steps);
      const double whole = std::floor(owed);
      owed -= whole;
      exact[i] = old.value(code) + change[at];
      moved[i] = old.value(code + std::copysign(static_cast<float>(whole), steps));
    }
    // A block takes a new grid where the change has taken it too far from the old one.
    const Grid fresh = bestGrid(scheme, exact);
    const bool hasLeft = trialOf(exact, fresh, 1).first < trialOf(exact, old, 1).first / 2;
    row.set(block, hasLeft ? fresh : old, hasLeft ? exact : moved);
  }
}

void forEachRow(const BlockScheme& scheme, BlockCodes& matrix, RowSource rows,
                FunctionRef<void(CodeRow, const std::vector<float>&)> visit) {
  ThreadPool(availableCores()).run(scheme.outputs, [&](int64_t output, int) {
    const std::vector<double> given = rows(output);
    std::vector<float> values(given.begin(), given.end());
    values.resize(scheme.blocks() * scheme.block);  // zeros fill the last block
    visit({scheme, matrix, output}, values);
  });
}

}  // namespace

BlockCodes BlockCodes::blank(const BlockScheme& scheme) {
  const int64_t n = scheme.outputs, blocks = scheme.blocks();
  return {Tensor::zeros(DType::uint8, {n, blocks, scheme.block * scheme.bits / 8}),
          Tensor::zeros(scheme.dtype, {n, blocks}),
          scheme.zeros == Zeros::floating
              ? Tensor::zeros(scheme.dtype, {n, blocks})
              : Tensor::zeros(DType::uint8, {n, (blocks * scheme.bits + 7) / 8})};
}

bool BlockCodes::fits(const BlockScheme& scheme) const {
  if (scheme.block < 16 || scheme.block % 16 != 0 ||
      (scheme.bits != 2 && scheme.bits != 4 && scheme.bits != 8))
    return false;
  if (scales.size() != scheme.outputs * scheme.blocks()) return false;
  const BlockCodes like = blank(scheme);
  const auto isAlike = [](const Tensor& a, const Tensor& b) {
    return a.dtype() == b.dtype() && a.size() == b.size();
  };
  return isAlike(codes, like.codes) &&
         (scheme.zeros == Zeros::middle || isAlike(zeros, like.zeros));
}

BlockCodes codesFor(const BlockScheme& scheme, RowSource rows) {
  BlockCodes matrix = BlockCodes::blank(scheme);
  forEachRow(scheme, matrix, rows, [&](CodeRow row, const std::vector<float>& values) {
    for (int64_t block = 0; block < scheme.blocks(); ++block) {
      const Block own = Block(values).subspan(block * scheme.block, scheme.block);
      row.set(block, bestGrid(scheme, own), own);
    }
  });
  return matrix;
}

BlockCodes codesPlus(const BlockScheme& scheme, const BlockCodes& old, RowSource change) {
  BlockCodes matrix{Tensor::copy_of(old.codes), Tensor::copy_of(old.scales),
                    scheme.zeros == Zeros::middle ? Tensor() : Tensor::copy_of(old.zeros)};
  forEachRow(scheme, matrix, change, [&](CodeRow row, const std::vector<float>& values) {
    if (std::ranges::any_of(values, [](float x) { return x != 0; })) addToRow(scheme, row, values);
  });
  return matrix;
}

}  // namespace regrad::onnx
