#include "data/spooled_rows.hpp"

#include <algorithm>

namespace regrad::data {

void SpooledRows::add(const std::string& name, const TensorView& batch) {
  const Ints& shape = batch.shape();
  if (shape_.empty()) {
    dtype_ = batch.dtype();
    shape_ = shape;
  } else if (batch.dtype() == dtype_ &&
             std::ranges::equal(std::span(shape).subspan(1), std::span(shape_).subspan(1))) {
    shape_[0] += shape[0];
  } else {
    fail("the batches of '{}' cannot be joined: it has the shape {} so far, and the next has {}",
         name, toString(shape_), toString(shape));
  }
  if (dtype_ != DType::string)
    return elements_.append({static_cast<const std::byte*>(batch.data()), batch.nbytes()});
  for (const std::string_view text : batch.values<std::string_view>()) strings_.emplace_back(text);
}

Tensor SpooledRows::finish() {
  if (dtype_ == DType::string) return Tensor::strings(strings_, shape_);
  const Bytes all = elements_.finish();
  return {{dtype_, all.span.data(), shape_}, all.owner};
}

}  // namespace regrad::data
