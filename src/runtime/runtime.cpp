#include "runtime/runtime.hpp"

#include "backends/backends.hpp"
#include "backends/gathered.hpp"

namespace regrad {

Runtime::Runtime(const std::string& device, std::optional<int> threads, const Patterns& patterns)
    : backend(backends::open(device, threads)),
      compiler(patterns, *backend),
      state(backend->memory()) {
  state[kRandomKey] = Tensor::zeros(DType::int64, {2});
}

Tensor Runtime::zeros(DType dtype, const Ints& shape) const {
  const uint64_t zero = 0;
  return backends::gathered(dtype, shape, &zero, Ints(shape.size(), 0), backend->hostPool());
}

Tensor Runtime::transposed(const TensorView& tensor, const Ints& order) const {
  return backends::gathered(tensor.dtype(), permuted(tensor.shape(), order), tensor.data(),
                            permuted(denseStrides(tensor.shape()), order), backend->hostPool());
}

void Runtime::warn(const std::string& text) {
  if (warned_.insert(text).second) warnings_.push_back(text);
}

std::vector<std::string> Runtime::takeWarnings() {
  for (const std::string& text : backend->takeWarnings()) warn(text);
  return std::exchange(warnings_, {});
}

}  // namespace regrad
