#include "kernels/movement.hpp"

#include <gmock/gmock.h>

#include <algorithm>

#include "kernels/harness.hpp"
#include "regrad/error.hpp"

namespace regrad::kernels {
namespace {

constexpr int64_t kWidths[] = {1, 2, 4, 8};

Bytes randomBytes(Random& random, int64_t count) {
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  return bytes;
}

/// The output has `size` elements. They are zeroed first if the pieces do not cover them.
void checkCopy(const std::vector<CopyPiece>& pieces, int64_t size, int64_t width) {
  Random random(1);
  Trial trial{.outputBytes = {size * width}};
  Bytes expected(size * width);
  int64_t covered = 0;
  for (const CopyPiece& piece : pieces) {
    int64_t low = 0;
    int64_t high = 0;
    for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
      const int64_t reach = piece.fromStrides[axis] * std::max<int64_t>(piece.shape[axis] - 1, 0);
      (reach < 0 ? low : high) += reach;
    }
    const Bytes& from = trial.inputs.emplace_back(randomBytes(random, (high - low + 1) * width));
    trial.origins.push_back(-low * width);
    forEachIndex(piece.shape, [&](const Index& index, int64_t) {
      std::copy_n(&from[(offsetOf(index, piece.fromStrides) - low) * width], width,
                  &expected[(piece.toOffset + offsetOf(index, piece.toStrides)) * width]);
      ++covered;
    });
  }
  checkKernel([&](int) { return copy(pieces, width, covered < size ? size : 0); }, trial,
              [&](const std::vector<Bytes>& outputs) { EXPECT_TRUE(outputs[0] == expected); });
}

TEST(Copy, EveryPermutation) {
  for (const Ints& shape : std::vector<Ints>{
           {}, {1}, {40001}, {0, 3}, {301, 157}, {2, 3, 6007}, {2, 6007, 3}, {3, 5, 17, 32}}) {
    Ints order = sequence(0, std::ssize(shape));
    do {
      SCOPED_TRACE(toString(shape) + " by " + toString(order));
      const Ints result = permuted(shape, order);
      const CopyPiece piece{result, permuted(denseStrides(shape), order), denseStrides(result)};
      for (const int64_t width : kWidths) checkCopy({piece}, product(shape), width);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST(Copy, Pieces) {
  struct Case {
    const char* name;
    std::vector<CopyPiece> pieces;
    int64_t size;
  };
  const Case cases[] = {
      {"only zeros", {}, 40001},
      {"concatenation",
       {{{999, 32}, {32, 1}, {51, 1}, 0},
        {{999, 0}, {0, 1}, {51, 1}, 32},
        {{999, 16}, {16, 1}, {51, 1}, 32},
        {{999, 3}, {3, 1}, {51, 1}, 48}},
       50949},
      {"padding", {{{3, 50, 200}, {10000, 200, 1}, {10504, 202, 1}, 203}}, 31512},
      {"scalar broadcast", {{{35001}, {0}, {1}}}, 35001},
      {"row broadcast", {{{300, 67}, {0, 1}, {67, 1}}}, 20100},
      {"column broadcast", {{{300, 67}, {1, 0}, {67, 1}}}, 20100},
      {"reversal", {{{30, 67}, {-67, -1}, {67, 1}}}, 2010},
      {"reversed transpose", {{{30, 67}, {1, -30}, {67, 1}}}, 2010},
      {"subsampling", {{{2, 20, 20, 16}, {25600, 1280, 32, 1}, {6400, 320, 16, 1}}}, 12800},
      {"spreading", {{{20, 21}, {21, 1}, {84, 2}}}, 1680},
      {"transposed result", {{{20, 21}, {21, 1}, {1, 20}}}, 420},
      {"three of four channels", {{{3, 100}, {1, 4}, {100, 1}}}, 300},
  };
  for (const Case& row : cases) {
    SCOPED_TRACE(row.name);
    for (const int64_t width : kWidths) checkCopy(row.pieces, row.size, width);
  }
}

/// Each shape, with each kind of indices.
std::vector<Indexing> indexings() {
  std::vector<Indexing> list;
  for (const Ints& s : std::vector<Ints>{{1, 1, 1, 1},
                                         {2, 5, 0, 3},
                                         {0, 5, 2, 3},
                                         {2, 5, 3, 0},
                                         {1, 40001, 20000, 1},
                                         {1, 700, 90, 67},
                                         {2, 900, 300, 40},
                                         {300, 10, 31, 3}}) {
    for (int kind = 0; kind < 4; ++kind) {
      const DType type = (list.size() / 4 + kind) % 2 == 0 ? DType::int32 : DType::int64;
      list.push_back({s[0], s[1], s[2], s[3], type, kind / 2 == 1, kind % 2 == 1});
    }
  }
  return list;
}

Ints indexShape(const Indexing& s) {
  return {s.indexHasOuter ? s.outer : 1, s.count, s.indexHasInner ? s.inner : 1};
}

Ints randomIndices(Random& random, const Indexing& s) {
  Ints indices(product(indexShape(s)));
  for (int64_t& index : indices) index = randomInt(random, -s.size, s.size - 1);
  return indices;
}

Bytes indexBytes(const Indexing& s, const Ints& indices) {
  if (s.indexType == DType::int64) return bytesOf(indices);
  return bytesOf(std::vector<int32_t>(indices.begin(), indices.end()));
}

/// Calls visit(element of the table, element of the gathered tensor), in order.
template <class Visit>
void forEachPair(const Indexing& s, const Ints& indices, Visit visit) {
  Ints strides = denseStrides(indexShape(s));
  if (!s.indexHasOuter) strides[0] = 0;
  if (!s.indexHasInner) strides[2] = 0;
  forEachIndex({s.outer, s.count, s.inner}, [&](const Index& i, int64_t position) {
    const int64_t row = (indices[offsetOf(i, strides)] + s.size) % s.size;
    visit((i[0] * s.size + row) * s.inner + i[2], position);
  });
}

TEST(Indexing, Gather) {
  Random random(1);
  for (const Indexing& s : indexings()) {
    SCOPED_TRACE(toString({s.outer, s.size, s.count, s.inner, s.indexHasOuter, s.indexHasInner}));
    const Ints indices = randomIndices(random, s);
    for (const int64_t width : kWidths) {
      const Bytes table = randomBytes(random, s.outer * s.size * s.inner * width);
      Bytes expected(s.outer * s.count * s.inner * width);
      forEachPair(s, indices, [&](int64_t from, int64_t to) {
        std::copy_n(&table[from * width], width, &expected[to * width]);
      });
      checkKernel([&](int) { return gather(s, width); },
                  {{table, indexBytes(s, indices)}, {std::ssize(expected)}},
                  [&](const std::vector<Bytes>& outputs) { EXPECT_TRUE(outputs[0] == expected); });
    }
  }
}

TEST(Indexing, ScatterAddsInOrder) {
  Random random(1);
  for (const Indexing& s : indexings()) {
    SCOPED_TRACE(toString({s.outer, s.size, s.count, s.inner, s.indexHasOuter, s.indexHasInner}));
    Ints indices = randomIndices(random, s);
    if (!s.indexHasOuter) {  // rising, as a pool's are
      for (int64_t& index : indices) index = (index + s.size) % s.size;
      std::ranges::sort(indices);
    }
    const Floats table = randomFloats(random, s.outer * s.size * s.inner);
    const Floats updates = randomFloats(random, s.outer * s.count * s.inner);
    for (const bool fromZeros : {false, true}) {
      Floats expected = fromZeros ? Floats(table.size()) : table;
      forEachPair(s, indices, [&](int64_t to, int64_t from) { expected[to] += updates[from]; });
      Trial trial{{bytesOf(table), indexBytes(s, indices), bytesOf(updates)},
                  {4 * std::ssize(table)}};
      const auto make = [&](int) { return scatterAdd(s, fromZeros); };
      const auto check = [&](const auto& outputs) { EXPECT_TRUE(outputs[0] == bytesOf(expected)); };
      checkKernel(make, trial, check);
      trial.aliases = {{0, 0}};
      checkKernel(make, trial, check);
    }
  }
}

TEST(Indexing, AnIndexOutOfRangeIsAnError) {
  Random random(1);
  for (const Indexing& s : indexings()) {
    if (s.outer * s.count * s.inner == 0) continue;
    for (const int64_t bad : {s.size, -s.size - 1, int64_t{std::numeric_limits<int32_t>::min()}}) {
      Ints indices = randomIndices(random, s);
      indices.back() = bad;
      const Bytes table(4 * s.outer * s.size * s.inner);
      const Bytes gathered(4 * s.outer * s.count * s.inner);
      const auto expectError = [&](const Kernel& kernel, int64_t outputBytes) {
        const Trial trial{{table, indexBytes(s, indices), gathered}, {outputBytes}};
        EXPECT_THAT([&] { checkKernel([&](int) { return kernel; }, trial, [](const auto&) {}); },
                    testing::ThrowsMessage<Error>("index " + std::to_string(bad) +
                                                  " is out of range for an axis of size " +
                                                  std::to_string(s.size)));
      };
      expectError(gather(s, 4), std::ssize(gathered));
      expectError(scatterAdd(s, true), std::ssize(table));
    }
  }
}

}  // namespace
}  // namespace regrad::kernels
