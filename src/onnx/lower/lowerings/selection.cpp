#include <compare>

#include "base/element.hpp"
#include "onnx/lower/lowerings/elements.hpp"

// Ops whose results have a size that depends on the data. Each finds positions and then gathers by
// them, so gradients reach the elements that it selects.

namespace regrad::onnx {
namespace {

/// The positions at which the vector `mask` is true. Each goes to the slot that counts the true
/// ones before it, and the false ones to a spare slot at the end.
Value truePositions(Value mask) {
  const Value ones = cast(mask, DType::int64);
  const Dim count = maxDim(Dim(total(ones)), 0);
  const Value slots = select(mask, cumSum(ones, 0, true), -1);
  const Value empty = full(mask.graph(), {count + 1}, 0, DType::int64);
  const Value filled = scatter(empty, slots, iota(mask.graph(), mask.dim(0)), 0, Combine::replace);
  return sliceAxis(filled, 0, 0, count);
}

Value nonZero(const OnnxNode& node) {
  const Value x = node.input(0);
  const Value flat = flattened(x);
  Value left = truePositions(x.dtype() == DType::string ? ~equalStrings(flat, zeroLike(x))
                                                        : cast(flat, DType::boolean));
  if (x.rank() == 0) return full(node.graph(), {0, left.dim(0)}, 0, DType::int64);
  Values rows(x.rank());
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Value size = numberLike(left, x.dim(axis));
    rows[axis] = withRank(apply(Scalar::mod, {left, size}), 2);
    left = left / size;
  }
  rows[0] = withRank(left, 2);
  return concat(rows, 0);
}

Value compress(const OnnxNode& node) {
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.has("axis") ? node.axis(0) : 0;
  // Either may be the longer, and the rest of it is ignored.
  const Value condition = flattened(node.input(1));
  const Dim length = minDim(condition.dim(0), x.dim(axis));
  return take(x, truePositions(sliceAxis(condition, 0, 0, length)), axis);
}

/// NaN comes last, and equals itself.
template <class T>
std::weak_ordering compare(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) <=> std::isnan(b);
  }
  if (a == b) return std::weak_ordering::equivalent;
  return a < b ? std::weak_ordering::less : std::weak_ordering::greater;
}

/// The numbers of equal rows, which stand together, and the distinct rows in ascending order.
struct Runs {
  Ints rows;
  Ints starts;  ///< of each run in `rows`, and then the end
};

template <class T>
Runs sortRows(std::span<const T> elements, int64_t count, int64_t width) {
  const auto order = [&](int64_t a, int64_t b) {
    const auto x = elements.subspan(a * width, width), y = elements.subspan(b * width, width);
    return std::lexicographical_compare_three_way(x.begin(), x.end(), y.begin(), y.end(),
                                                  compare<T>);
  };
  Runs runs{sequence(0, count), {}};
  std::ranges::sort(runs.rows, [&](int64_t a, int64_t b) {
    const std::weak_ordering found = order(a, b);
    return found == 0 ? a < b : found < 0;
  });
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || order(runs.rows[i - 1], runs.rows[i]) != 0) runs.starts.push_back(i);
  }
  runs.starts.push_back(count);
  return runs;
}

Runs runsOf(const Tensor& matrix) {
  const int64_t count = matrix.shape()[0], width = matrix.shape()[1];
  if (matrix.dtype() == DType::string) {
    return sortRows(matrix.values<std::string_view>(), count, width);
  }
  return withWideType(matrix.dtype(), [&]<class T>(T) {
    std::vector<T> elements(matrix.size());
    for (int64_t i = 0; i < matrix.size(); ++i) elements[i] = elementOf<T>(matrix, i);
    return sortRows<T>(elements, count, width);
  });
}

/// For each distinct row its first position, for each row its distinct one, and their counts.
std::vector<Tensor> distinctRows(const Tensor& matrix, bool sorted) {
  const Runs runs = runsOf(matrix);
  const auto firstOf = [&](int64_t run) { return runs.rows[runs.starts[run]]; };
  Ints order = sequence(0, std::ssize(runs.starts) - 1);
  if (!sorted) std::ranges::sort(order, {}, firstOf);
  Ints firsts, counts, places(runs.rows.size());
  for (const int64_t run : order) {
    for (int64_t i = runs.starts[run]; i < runs.starts[run + 1]; ++i) {
      places[runs.rows[i]] = std::ssize(firsts);
    }
    firsts.push_back(firstOf(run));
    counts.push_back(runs.starts[run + 1] - runs.starts[run]);
  }
  return {listOf(firsts), listOf(places), listOf(counts)};
}

/// The gradient of each result goes to the first of the equal elements.
Values unique(const OnnxNode& node) {
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.has("axis") ? node.axis(0) : 0;
  const HostResult open{DType::int64, {std::nullopt}};
  const Value sorted = node.graph().scalar(node.flag("sorted", true), DType::boolean);
  const Values found = hostCall("Unique", {flatten(moveAxis(x, axis, 0), 1), sorted},
                                {open, {DType::int64, {x.dim(axis)}}, open},
                                [](const std::vector<Tensor>& operands) {
                                  return distinctRows(operands[0], operands[1].item<bool>());
                                });
  return {take(x, found[0], axis), found[0], found[1], reshape(found[2], found[0].shape())};
}

class Box {
 public:
  /// From two opposite corners, or from the centre and the size.
  Box(const float* numbers, bool centred) {
    for (const int i : {0, 1}) {
      const float a = numbers[i], b = numbers[2 + i];
      low_[i] = centred ? a - b / 2 : std::min(a, b);
      high_[i] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  /// Whether the intersection is more than `share` of the union.
  bool overlaps(const Box& other, float share) const {
    float common = 1;
    for (const int i : {0, 1}) {
      const float side = std::min(high_[i], other.high_[i]) - std::max(low_[i], other.low_[i]);
      if (side <= 0) return false;
      common *= side;
    }
    return common / (area() + other.area() - common) > share;
  }

 private:
  float area() const { return (high_[0] - low_[0]) * (high_[1] - low_[1]); }

  std::array<float, 2> low_, high_;
};

struct Suppression {
  /// The boxes that one class keeps, best first.
  Ints survivors(const float* boxes, std::span<const float> scores) const {
    Ints candidates = sequence(0, std::ssize(scores));
    std::erase_if(candidates, [&](int64_t i) {
      return std::isnan(scores[i]) || (scoreThreshold && scores[i] <= *scoreThreshold);
    });
    std::ranges::sort(candidates, {}, [&](int64_t i) { return std::pair(-scores[i], i); });
    Ints kept;
    std::vector<Box> taken;
    for (const int64_t i : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box(boxes + 4 * i, centred);
      const auto hides = [&](const Box& better) { return better.overlaps(box, overlap); };
      if (std::ranges::any_of(taken, hides)) continue;
      taken.push_back(box);
      kept.push_back(i);
    }
    return kept;
  }

  bool centred;
  int64_t most;
  float overlap;
  std::optional<float> scoreThreshold;
};

std::vector<Tensor> suppress(const std::vector<Tensor>& operands, bool centred) {
  const auto given = [&]<class T>(size_t i, T) {
    return operands[i].size() == 0 ? std::nullopt : std::optional(operands[i].item<T>());
  };
  const Suppression rule{centred, given(2, int64_t{}).value_or(0), given(3, float{}).value_or(0),
                         given(4, float{})};
  require(rule.overlap >= 0 && rule.overlap <= 1, "iou_threshold is {}, not in [0, 1]",
          rule.overlap);
  const Ints& sizes = operands[1].shape();
  const int64_t count = sizes[2];
  Ints selected;
  forEachIndex({sizes[0], sizes[1]}, [&](const Index& at, int64_t row) {
    const float* boxes = operands[0].values<float>().data() + at[0] * count * 4;
    const auto scores = operands[1].values<float>().subspan(row * count, count);
    for (const int64_t box : rule.survivors(boxes, scores)) {
      selected.insert(selected.end(), {at[0], at[1], box});
    }
  });
  return {listOf(selected).reshaped({std::ssize(selected) / 3, 3})};
}

Value nonMaxSuppression(const OnnxNode& node) {
  const Value scores = node.input(1);
  requireRank("the scores", scores, 3, 3);
  Values operands = {expectShape(node.input(0), {scores.dim(0), scores.dim(2), 4}, "'boxes'"),
                     scores};
  for (const size_t i : {2, 3, 4}) {
    operands.push_back(node.input(i) ? node.input(i) : node.graph().constant(listOf(Ints())));
  }
  return hostCall("NonMaxSuppression", operands, {{DType::int64, {std::nullopt, 3}}},
                  [centred = node.flag("center_point_box")](const std::vector<Tensor>& tensors) {
                    return suppress(tensors, centred);
                  })[0];
}

constexpr Op kOps[] = {
    {"NonZero", 9, nonZero, "T | T: all string bf16@13"},
    {"Compress", 9, compress, "T bool | T: all string bf16@28", "axis:int"},
    {"Unique", 11, unique, "T -> 4 | T: all string bf16@28", "axis:int sorted:int"},
    {"NonMaxSuppression", 10, nonMaxSuppression, "float32 float32 int64? float32? float32?",
     "center_point_box:int"},
};

}  // namespace

OpTable selectionOps() { return kOps; }

}  // namespace regrad::onnx
