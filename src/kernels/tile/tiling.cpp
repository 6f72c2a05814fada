#include "kernels/tile/tiling.hpp"

#include <numeric>

#include "base/forced_paths.hpp"
#include "kernels/strided.hpp"
#include "kernels/tasks.hpp"
#include "kernels/tile/routines.hpp"

namespace regrad::kernels::tile {
namespace {

constexpr int64_t kTileElements = 512;     // a dozen tiles and more fit in L1
constexpr int64_t kStreamElements = 2048;  // enough in a row for the prefetcher
constexpr int64_t kFewestTerms = 16;       // of a partial sum, which bounds their memory

int64_t mostInTile() { return isForced(Path::blocks) ? kGroup : kTileElements; }

/// Enough boxes for many cores, each large enough to repay its partial sums, and small enough to
/// keep the chain of roundings in them short.
int64_t boxElements(int64_t total) {
  return std::clamp(total / 64, kTaskElements / 2, 2 * kTaskElements);
}

/// Where it can, a tile holds a whole number of groups.
int64_t rowsPerTile(int64_t rows, int64_t rowElements) {
  int64_t multiple = kGroup / std::gcd(kGroup, rowElements);
  while (multiple * rowElements > mostInTile() * 3 / 2) multiple /= 2;
  return evenPiece(rows, std::max<int64_t>(mostInTile() / rowElements / multiple, 1) * multiple,
                   multiple);
}

/// Widens the box toward `tiles` in all, from the last axis, as far as address order allows.
void growBox(std::vector<Tiling::Axis>& grid, int64_t tiles) {
  int64_t volume = 1;
  for (const Tiling::Axis& axis : grid) volume *= axis.boxTiles;
  for (auto axis = grid.rbegin(); axis != grid.rend(); ++axis) {
    const int64_t others = volume / axis->boxTiles;
    axis->boxTiles = std::max(axis->boxTiles, evenPiece(axis->tiles, ceilDiv(tiles, others)));
    if (axis->boxTiles < axis->tiles) return;
    volume = others * axis->boxTiles;
  }
}

/// Widens the box along a sum's axes, until each partial sum has kFewestTerms.
void deepenBox(std::vector<Tiling::Axis>& grid, const Ints& strides, int64_t termsInTile) {
  int64_t terms = termsInTile;
  for (size_t i = grid.size(); i-- > 0;) {
    if (strides[i] != 0) continue;
    Tiling::Axis& axis = grid[i];
    axis.boxTiles = std::clamp(ceilDiv(kFewestTerms, terms), axis.boxTiles, axis.tiles);
    terms *= axis.boxTiles;
  }
}

}  // namespace

Tiling::Tiling(const Ints& shape, const std::vector<Ints>& sums) : rowElements(1) {
  size_t cut = shape.size() - 1;
  for (; cut > 0 && rowElements * shape[cut] <= mostInTile(); --cut) rowElements *= shape[cut];
  rows = shape[cut];
  tileShape.assign(shape.begin() + cut, shape.end());
  tileShape[0] = rowsPerTile(rows, rowElements);
  tileElements = tileShape[0] * rowElements;

  for (size_t axis = 0; axis < cut; ++axis) grid.push_back({shape[axis], 1, 1});
  grid.push_back({ceilDiv(rows, tileShape[0]), 1, 1});
  const bool hasSmallBoxes = isForced(Path::parts);
  growBox(grid, hasSmallBoxes ? 2 : ceilDiv(kStreamElements, tileElements));
  for (const Ints& strides : sums) deepenBox(grid, strides, tileElements / placesOf(strides));
  if (!hasSmallBoxes) growBox(grid, ceilDiv(boxElements(product(shape)), tileElements));
  for (Axis& axis : grid) {
    axis.boxes = ceilDiv(axis.tiles, axis.boxTiles);
    boxCount *= axis.boxes;
  }
}

Ints Tiling::gridStrides(const Ints& strides) const {
  Ints result(strides.begin(), strides.begin() + grid.size());
  result.back() *= tileShape[0];
  return result;
}

Runs Tiling::runsOf(const Ints& strides) const {
  Strided tile = mergeAxes({tileShape, {Ints(strides.end() - tileShape.size(), strides.end())}});
  Runs runs{tile.shape.back(), tile.strides[0].back(), {}};
  tile.shape.pop_back();
  tile.strides[0].pop_back();
  runs.starts.reserve(product(tile.shape));
  forEachIndex(tile.shape, [&](const Index& index, int64_t) {
    runs.starts.push_back(offsetOf(index, tile.strides[0]));
  });
  return runs;
}

int64_t Tiling::placesOf(const Ints& strides) const {
  int64_t places = 1;
  for (size_t axis = 0; axis < tileShape.size(); ++axis) {
    if (strides[grid.size() - 1 + axis] != 0) places *= tileShape[axis];
  }
  return places;
}

}  // namespace regrad::kernels::tile
