#include "onnx/lower/lowerings/elements.hpp"

namespace regrad::onnx {
namespace {

template <class T>
Value byPairs(const std::string& name, Value a, Value b, DType dtype,
              T (*function)(std::string_view, std::string_view)) {
  const auto run = [=](const std::vector<Tensor>& operands) -> std::vector<Tensor> {
    const auto left = operands[0].values<std::string_view>();
    const auto right = operands[1].values<std::string_view>();
    std::vector<T> results(left.size());
    std::ranges::transform(left, right, results.begin(), function);
    const auto list = std::make_shared<const Tensor>(listOf(results));
    return {Tensor({dtype, list->data(), operands[0].shape()}, list)};
  };
  const Shape shape = broadcastShapes(a.shape(), b.shape());
  return hostCall(name, {broadcast(a, shape), broadcast(b, shape)},
                  {{dtype, {shape.begin(), shape.end()}}}, run)[0];
}

/// The row-major position of each element of `x`, counted from `first`.
Value positionsOf(Value x, Dim first = 0) {
  const Value all = iota(x.graph(), countOf(x.shape()));
  return reshape(all + numberLike(all, first), x.shape());
}

/// The elements of `a` and then of `b`, picked by their positions.
Value pickFrom(Value a, Value b, Value positions) {
  return take(concat({flattened(a), flattened(b)}, 0), positions, 0);
}

}  // namespace

Value choose(Value condition, Value a, Value b) {
  if (isComputable(a.dtype())) return select(condition, a, b);
  return pickFrom(a, b, select(condition, positionsOf(a), positionsOf(b, countOf(a.shape()))));
}

Value overwrite(Value x, Value indices, Value updates, int64_t axis) {
  if (isComputable(x.dtype())) return scatter(x, indices, updates, axis, Combine::replace);
  const Value later = positionsOf(updates, countOf(x.shape()));
  return pickFrom(x, updates, scatter(positionsOf(x), indices, later, axis, Combine::replace));
}

Value equalStrings(Value a, Value b) {
  return byPairs<uint8_t>("Equal", a, b, DType::boolean,
                          [](std::string_view x, std::string_view y) { return uint8_t{x == y}; });
}

Value joinStrings(Value a, Value b) {
  return byPairs<std::string>(
      "StringConcat", a, b, DType::string,
      [](std::string_view x, std::string_view y) { return std::string(x).append(y); });
}

}  // namespace regrad::onnx
