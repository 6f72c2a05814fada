#include <algorithm>
#include <cmath>
#include <utility>

#include "base/element.hpp"
#include "base/error.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace {

/// The values of an integer type, or of bool: 2^digits of them from 0 up, and if it is signed, as
/// many below 0.
class IntegerRange {
 public:
  explicit IntegerRange(DType dtype) {
    const int digits = dtype == DType::boolean ? 1 : bitsOf(dtype) - (isSigned(dtype) ? 1 : 0);
    highest_ = ~uint64_t{0} >> (64 - digits);
    lowest_ = isSigned(dtype) ? -static_cast<int64_t>(highest_) - 1 : 0;
    past_highest_ = std::ldexp(1.0, digits);
  }

  template <class T>
  bool holds(T value) const {
    if constexpr (std::is_integral_v<T>) {
      return std::cmp_greater_equal(value, lowest_) && std::cmp_less_equal(value, highest_);
    } else {  // both bounds are exact as doubles, which `highest_` need not be
      return value == std::trunc(value) && value >= static_cast<double>(lowest_) &&
             value < past_highest_;
    }
  }

 private:
  int64_t lowest_;
  uint64_t highest_;
  double past_highest_;
};

template <class Wide>
void checkExact(const TensorView& array, DType dtype) {
  const IntegerRange range(dtype);
  for (int64_t i = 0; i < array.size(); ++i) {
    const Wide value = elementOf<Wide>(array, i);
    if (!range.holds(value)) {
      fail("element {} is {}, which {} cannot hold", i, value, dtype_name(dtype));
    }
  }
}

/// Data for training mostly takes these, once a batch.
template <class From>
Tensor toFloat32(const TensorView& array) {
  Tensor result(DType::float32, array.shape());
  std::ranges::copy(array.values<From>(), result.mutable_values<float>().begin());
  return result;
}

}  // namespace

Tensor convert(const TensorView& array, DType dtype) {
  if (array.dtype() == dtype) return Tensor::copy_of(array);
  if (dtype == DType::float32 && array.dtype() == DType::uint8) return toFloat32<uint8_t>(array);
  if (dtype == DType::float32 && array.dtype() == DType::float64) return toFloat32<double>(array);
  require((isComputable(array.dtype()) || isNarrow(array.dtype())) && isComputable(dtype),
          "cannot convert {} to {}", dtype_name(array.dtype()), dtype_name(dtype));
  return withWideType(array.dtype(), [&]<class Wide>(Wide) {
    if (!isFloat(dtype)) checkExact<Wide>(array, dtype);
    Tensor result(dtype, array.shape());
    for (int64_t i = 0; i < array.size(); ++i) {
      storeElement(dtype, result.mutable_data(), i, elementOf<Wide>(array, i));
    }
    return result;
  });
}

}  // namespace regrad
