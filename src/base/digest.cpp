#include "base/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace regrad {

Digest& Digest::bytes(std::span<const std::byte> item) {
  value_ = XXH3_64bits_withSeed(item.empty() ? static_cast<const void*>("") : item.data(),
                                item.size(), value_);
  return *this;
}

Digest& Digest::tensor(const TensorView& item) {
  number(static_cast<uint64_t>(item.dtype())).numbers(item.shape());
  for (const Tensor& member : item.items()) tensor(member);
  if (item.gpu() >= 0) return *this;
  if (item.dtype() != DType::string) {
    return bytes({static_cast<const std::byte*>(item.data()), item.nbytes()});
  }
  for (const std::string_view element : item.values<std::string_view>()) text(element);
  return *this;
}

}  // namespace regrad
