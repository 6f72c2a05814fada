#include "onnx/lower/lowerings/vocabulary.hpp"

#include <bit>
#include <unordered_map>

#include "base/element.hpp"

namespace regrad::onnx {
namespace {

std::string_view textAt(const Tensor& tensor, int64_t i) {
  return tensor.values<std::string_view>()[i];
}

/// Equal numbers of one kind have equal bits.
int64_t bitsAt(const Tensor& tensor, int64_t i) {
  if (!isFloat(tensor.dtype())) return elementOf<int64_t>(tensor, i);
  const auto value = elementOf<double>(tensor, i);
  return std::isnan(value) ? -1 : value == 0 ? 0 : std::bit_cast<int64_t>(value);
}

template <class Key>
HostFunction finder(const Tensor& keys, Key (*keyAt)(const Tensor&, int64_t)) {
  struct Table {
    Tensor characters;
    std::unordered_map<Key, int64_t> positions;
  };
  const auto table = std::make_shared<Table>(Table{keys, {}});
  for (int64_t i = 0; i < keys.size(); ++i) table->positions[keyAt(keys, i)] = i;
  return [table, keyAt](const std::vector<Tensor>& operands) {
    Tensor result(DType::int64, operands[0].shape());
    for (int64_t i = 0; int64_t& position : result.mutable_values<int64_t>()) {
      const auto found = table->positions.find(keyAt(operands[0], i++));
      position = found == table->positions.end() ? -1 : found->second;
    }
    return std::vector{result};
  };
}

}  // namespace

Value positionsIn(const Tensor& keys, Value x) {
  const bool isText = keys.dtype() == DType::string;
  require(isText == (x.dtype() == DType::string), "the input holds {}, but the keys are {}",
          dtype_name(x.dtype()), dtype_name(keys.dtype()));
  if (isFloat(keys.dtype()) != isFloat(x.dtype())) x = cast(x, keys.dtype());
  return hostCall("look-up", {x}, {{DType::int64, {x.shape().begin(), x.shape().end()}}},
                  isText ? finder(keys, textAt) : finder(keys, bitsAt))[0];
}

Value lookUp(Value x, const Tensor& keys, const Tensor& values, const Tensor& otherwise) {
  require(keys.size() == values.size(), "it has {} keys for {} values", keys.size(), values.size());
  require(otherwise.size() == 1 && otherwise.dtype() == values.dtype(),
          "the default must be one element of {}", dtype_name(values.dtype()));
  const auto listed = [&](const Tensor& tensor) { return flattened(x.graph().constant(tensor)); };
  return take(concat({listed(values), listed(otherwise)}, 0), positionsIn(keys, x), 0);
}

}  // namespace regrad::onnx
