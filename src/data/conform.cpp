#include "data/conform.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/element.hpp"
#include "base/error.hpp"
#include "regrad/data.hpp"
#include "regrad/dataset.hpp"

namespace regrad {
namespace {

constexpr int64_t kAny = -1;

/// The sizes that a row must have, with kAny for a dynamic axis.
Ints rowOf(const TensorInfo& info) {
  Ints row;
  for (const Axis& axis : std::span(info.shape).subspan(1)) {
    const auto* size = std::get_if<int64_t>(&axis);
    row.push_back(size != nullptr ? *size : kAny);
  }
  return row;
}

bool matches(const Ints& row, const Ints& wanted) {
  return std::ranges::equal(row, wanted, [](int64_t a, int64_t b) { return a == b || b == kAny; });
}

Ints withoutOnes(Ints shape) {
  std::erase(shape, 1);
  return shape;
}

std::optional<Ints> suitedRow(const Ints& row, Ints wanted) {
  if (matches(row, wanted)) return row;
  const Ints has = withoutOnes(row), needs = withoutOnes(wanted);
  if (matches(has, needs)) {
    auto next = has.begin();
    for (int64_t& size : wanted) {
      if (size != 1) size = *next++;
    }
    return wanted;
  }
  // Equal counts are not enough: [32, 32, 3] becomes [3, 32, 32] by a transpose, not a reshape.
  const bool flattens = has.size() == 1 || needs.size() == 1;
  if (flattens && !contains(needs, kAny) && product(has) == product(needs)) return wanted;
  return std::nullopt;
}

template <class T>
Tensor scaledAs(const Tensor& array, double factor) {
  Tensor result = convert(array, dtype_of<T>());
  for (T& value : result.mutable_values<T>()) value = static_cast<T>(value * factor);
  return result;
}

}  // namespace

Tensor conform(const Tensor& array, const TensorInfo& input, double scale) {
  Tensor result = array;
  if (scale != 1 && isFloat(input.dtype)) {
    result = input.dtype == DType::float64 ? scaledAs<double>(array, scale)
                                           : scaledAs<float>(array, scale);
  }
  if (result.dtype() != input.dtype) result = convert(result, input.dtype);
  return result.reshaped(data::suitedShape(array.shape(), input).value_or(array.shape()));
}

double Preprocessing::scale_for(const TensorView& array) const {
  if (!scale || !scale->of_integers || !isFloat(array.dtype())) return scale ? scale->factor : 1;
  bool are_whole = true, are_small = true;
  for (int64_t i = 0; i < array.size(); ++i) {
    const auto value = elementOf<double>(array, i);
    are_whole = are_whole && value == std::trunc(value);
    are_small = are_small && std::abs(value) <= 1;
  }
  require(are_whole || are_small,
          "the model was trained on integers times {0:g}, and these are fractions, which may be "
          "scaled already; say which with scale= or --scale, as 1 or {0}",
          scale->factor);
  return are_small ? 1 : scale->factor;
}

namespace data {

std::optional<Ints> suitedShape(const Ints& shape, const TensorInfo& wanted) {
  if (!wanted.has_rank) return shape;
  if (shape.empty() != wanted.shape.empty()) return std::nullopt;
  if (shape.empty()) return shape;
  std::optional<Ints> suited = suitedRow(Ints(shape.begin() + 1, shape.end()), rowOf(wanted));
  if (suited) suited->insert(suited->begin(), shape.front());
  return suited;
}

std::optional<int64_t> rowSize(const TensorInfo& info) {
  if (info.shape.empty() || contains(rowOf(info), kAny)) return std::nullopt;
  return product(rowOf(info));
}

bool lacksRows(const Ints& shape, const std::string& name, const std::vector<TensorInfo>& inputs,
               int64_t rows) {
  const auto input = std::ranges::find(inputs, name, &TensorInfo::name);
  if (input == inputs.end() || !input->has_rank || inputs.size() == 1 ||
      input->shape != std::vector<Axis>(shape.begin(), shape.end())) {
    return false;
  }
  const auto takesAnyRows = [](const TensorInfo& other) {
    return !other.shape.empty() && !std::holds_alternative<int64_t>(other.shape[0]);
  };
  return shape.empty() || shape[0] != rows || std::ranges::any_of(inputs, takesAnyRows);
}

TensorInfo wantedTarget(DType dtype, const Ints& shape, const TensorInfo& prediction) {
  // Where the prediction's rows have no fixed shape, the target's type decides.
  const bool is_dense =
      rowSize(prediction) ? suitedShape(shape, prediction).has_value() : isFloat(dtype);
  if (is_dense) {
    // Words stay indices even beside one logit, so that they are not taken for amounts.
    TensorInfo dense = prediction;
    if (dtype == DType::string) dense.dtype = DType::int64;
    return dense;
  }
  const bool one_index_a_row = prediction.shape.size() == 2 && product(shape) == shape[0];
  TensorInfo indices{.name = prediction.name, .dtype = DType::int64, .has_rank = one_index_a_row};
  if (one_index_a_row) indices.shape.emplace_back();
  return indices;
}

}  // namespace data
}  // namespace regrad
