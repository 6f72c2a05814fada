#include "data/tokens/padding.hpp"

#include <algorithm>
#include <bit>

#include "regrad/data.hpp"

namespace regrad::data {
namespace {

/// Each token sees those before it in its own sequence. Padding sees itself.
Tensor squareMaskOf(const Tensor& positions, const TensorInfo& mask, bool isAdded) {
  const int64_t rows = positions.shape()[0], width = positions.shape()[1];
  const float hidden = !isAdded ? 0 : mask.dtype == DType::float16 ? -65504 : -1e30F;
  std::vector<float> square(rows * width * width, hidden);
  for (int64_t i = 0; i < rows * width; ++i) {
    const int64_t earlier = positions.values<int64_t>()[i];
    std::fill_n(&square[i * width + i % width - earlier], earlier + 1, isAdded ? 0 : 1);
  }
  Ints shape = {rows, width, width};
  if (mask.shape.size() == 4) shape.insert(shape.begin() + 1, 1);
  return convert({square.data(), shape}, mask.dtype);
}

}  // namespace

int64_t paddedLength(int64_t length, int64_t limit) {
  constexpr int64_t kLeastStep = 8, kStepsToDouble = 4;
  const auto step =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length))) / kStepsToDouble;
  return std::min(roundUp(length, std::max(step, kLeastStep)), std::max(limit, length));
}

int64_t longestOf(const std::vector<Line>& lines) {
  int64_t longest = 0;
  for (const Line& line : lines) {
    int64_t length = 0;
    for (const Sequence sequence : line) length += std::ssize(sequence);
    longest = std::max(longest, length);
  }
  return longest;
}

// Longest first, each to the shortest line. Attention costs the square of a line's length.
std::vector<Ints> packed(const std::vector<Sequence>& sequences, int64_t limit, bool fillsLimit) {
  constexpr int64_t kUsualLength = 256;
  Ints order = sequence(0, std::ssize(sequences));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return sequences[i].size(); });
  const int64_t usual = std::max<int64_t>(kUsualLength, std::ssize(sequences[order[0]]));
  for (int64_t count = ceilDiv(longestOf({sequences}), fillsLimit ? limit : usual);; ++count) {
    std::vector<Ints> lines(count);
    Ints lengths(count);
    for (const int64_t i : order) {
      const auto shortest = std::ranges::min_element(lengths);
      *shortest += std::ssize(sequences[i]);
      lines[shortest - lengths.begin()].push_back(i);
    }
    if (std::ranges::max(lengths) <= limit) return lines;
  }
}

Tensor matrixOf(const std::vector<Line>& lines, int64_t width, int64_t fill,
                FunctionRef<int64_t(MarkedToken, int64_t)> value) {
  Tensor matrix(DType::int64, {std::ssize(lines), width});
  std::ranges::fill(matrix.mutable_values<int64_t>(), fill);
  for (int64_t row = 0; row < std::ssize(lines); ++row) {
    int64_t* next = matrix.mutable_values<int64_t>().data() + row * width;
    for (const Sequence sequence : lines[row]) {
      for (int64_t place = 0; const MarkedToken token : sequence) *next++ = value(token, place++);
    }
  }
  return matrix;
}

Tensor idsOf(const std::vector<Line>& lines, int64_t width, int64_t pad, DType dtype) {
  return convert(matrixOf(lines, width, pad, [](MarkedToken t, int64_t) { return t & ~kMark; }),
                 dtype);
}

Tensors inputsOf(const std::vector<Line>& lines, int64_t width, int64_t pad, const TextModel& model,
                 bool addsMask, bool areTypes) {
  Tensors inputs = {{model.tokens.name, idsOf(lines, width, pad, model.tokens.dtype)}};
  const auto zeroPadded = [&](const auto& value) { return matrixOf(lines, width, 0, value); };
  const auto add = [&](const std::optional<TensorInfo>& input, const Tensor& values) {
    if (input) inputs[input->name] = convert(values, input->dtype);
  };
  const Tensor positions = zeroPadded([](MarkedToken, int64_t place) { return place; });
  add(model.positions, positions);
  add(model.types,
      zeroPadded([&](MarkedToken t, int64_t) { return areTypes && t >= kMark ? 1 : 0; }));
  if (model.mask && model.hasSquareMask()) {
    inputs[model.mask->name] = squareMaskOf(positions, *model.mask, addsMask);
  } else {
    add(model.mask, zeroPadded([](MarkedToken, int64_t) { return 1; }));
  }
  return inputs;
}

}  // namespace regrad::data
