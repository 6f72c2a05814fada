#include "adapt.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "commands.hpp"
#include "regrad/error.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

constexpr int64_t kAny = -1;

/// The sizes that a row must have, with kAny for a dynamic axis.
Shape rowOf(const TensorInfo& info) {
  Shape row;
  for (const Axis& axis : std::span(info.shape).subspan(1)) {
    const auto* size = std::get_if<int64_t>(&axis);
    row.push_back(size != nullptr && *size >= 0 ? *size : kAny);
  }
  return row;
}

bool matches(const Shape& row, const Shape& wanted) {
  return std::ranges::equal(row, wanted, [](int64_t a, int64_t b) { return a == b || b == kAny; });
}

Shape withoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// A double, since the sizes that a model declares may multiply past any integer.
double countOf(const Shape& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

std::optional<Shape> suitedRow(const Shape& row, Shape wanted) {
  if (matches(row, wanted)) return row;
  const Shape has = withoutOnes(row), needs = withoutOnes(wanted);
  if (matches(has, needs)) {
    auto next = has.begin();
    for (int64_t& size : wanted) {
      if (size != 1) size = *next++;
    }
    return wanted;
  }
  // Equal counts are not enough: [32, 32, 3] becomes [3, 32, 32] by a transpose, not a reshape.
  const bool flattens = has.size() == 1 || needs.size() == 1;
  const bool is_fixed = std::ranges::count(needs, kAny) == 0;
  if (flattens && is_fixed && countOf(has) == countOf(needs)) return wanted;
  return std::nullopt;
}

template <class T>
Tensor scaledAs(const Tensor& array, double factor) {
  Tensor result = convert(array, dtype_of<T>());
  for (T& value : result.mutable_values<T>()) value = static_cast<T>(value * factor);
  return result;
}

}  // namespace

std::optional<Shape> suitedShape(const Shape& shape, const TensorInfo& wanted) {
  if (!wanted.has_rank) return shape;
  if (shape.empty() != wanted.shape.empty()) return std::nullopt;
  if (shape.empty()) return shape;
  std::optional<Shape> suited = suitedRow(Shape(shape.begin() + 1, shape.end()), rowOf(wanted));
  if (suited) suited->insert(suited->begin(), shape.front());
  return suited;
}

Tensor adapt(const std::string& source, const Tensor& array, const TensorInfo& wanted,
             std::optional<double> scale) {
  Tensor result = array;
  std::vector<std::string> done;
  if (array.dtype() != wanted.dtype) {
    done.push_back(fmt::format("converted from {} to {}", dtype_name(array.dtype()),
                               dtype_name(wanted.dtype)));
  }
  try {
    if (scale && isFloating(wanted.dtype)) {
      result = wanted.dtype == DType::float64 ? scaledAs<double>(array, *scale)
                                              : scaledAs<float>(array, *scale);
      done.push_back(fmt::format("scaled by {:g}", *scale));
    }
    if (result.dtype() != wanted.dtype) result = convert(result, wanted.dtype);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{} must become {}: {}", source, dtype_name(wanted.dtype), error.what()));
  }
  const Shape shape = suitedShape(array.shape(), wanted).value_or(array.shape());
  if (shape != array.shape()) {
    result = result.reshaped(shape);
    done.push_back(
        fmt::format("reshaped from {} to {}", shapeText(array.shape()), shapeText(shape)));
  }
  if (!done.empty()) note(fmt::format("{}: {}", source, fmt::join(done, ", ")));
  return result;
}

void checkScaleApplies(std::optional<double> scale, const std::vector<TensorInfo>& inputs) {
  if (scale && std::ranges::none_of(inputs, isFloating, &TensorInfo::dtype)) {
    throw WrongCall("--scale multiplies floating inputs, and this model has none");
  }
}

}  // namespace regrad::cli
