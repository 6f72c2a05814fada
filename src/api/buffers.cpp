#include "api/buffers.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/ints.hpp"

namespace regrad {

void copyInto(const Buffers& buffers, const Tensors& results) {
  for (const auto& [name, buffer] : buffers) {
    const Tensor& result = results.at(name);
    require(result.kind() == Tensor::Kind::tensor && result.dtype() != DType::string,
            "'{}' is not a tensor of numbers, and so cannot be written to a buffer", name);
    if (result.dtype() == buffer.dtype() && result.shape() == buffer.shape()) continue;
    fail("'{}' is {}{}, but its buffer is {}{}", name, dtype_name(result.dtype()),
         toString(result.shape()), dtype_name(buffer.dtype()), toString(buffer.shape()));
  }
  for (const auto& [name, buffer] : buffers) {
    if (buffer.size() > 0)
      std::memcpy(buffer.mutable_data(), results.at(name).data(), buffer.nbytes());
  }
}

}  // namespace regrad
