#pragma once

#include "base/function_ref.hpp"
#include "base/ints.hpp"
#include "data/tokens/text_model.hpp"

// From sequences of tokens to the matrices of a batch.

namespace regrad::data {

/// A token id. Its top bit marks one that is learned, or one of type 1.
using MarkedToken = uint32_t;
constexpr MarkedToken kMark = MarkedToken{1} << 31;
using Sequence = std::span<const MarkedToken>;
/// The sequences that lie end to end in one row of a batch.
using Line = std::vector<Sequence>;

constexpr int64_t kNoLabel = -100;

/// A little more than `length`, so that few shapes need a plan, but at most `limit`.
int64_t paddedLength(int64_t length, int64_t limit);
int64_t longestOf(const std::vector<Line>& lines);

/// Deals sequences out to few lines of like lengths, of at most `limit` tokens. Returns the places
/// of each line's.
std::vector<Ints> packed(const std::vector<Sequence>& sequences, int64_t limit, bool fillsLimit);

/// [lines, width]: `value` of each token and its place in its sequence, and then `fill`.
Tensor matrixOf(const std::vector<Line>& lines, int64_t width, int64_t fill,
                FunctionRef<int64_t(MarkedToken, int64_t)> value);
Tensor idsOf(const std::vector<Line>& lines, int64_t width, int64_t pad, DType dtype);

/// The model's tokens, mask, types and positions. Marks are types unless `areTypes` is false.
Tensors inputsOf(const std::vector<Line>& lines, int64_t width, int64_t pad, const TextModel& model,
                 bool addsMask, bool areTypes);

}  // namespace regrad::data
