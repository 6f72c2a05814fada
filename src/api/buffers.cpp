#include <cstring>

#include "base/error.hpp"
#include "base/ints.hpp"
#include "regrad/inference.hpp"

namespace regrad {
namespace {

void requireFit(const std::string& name, const Tensor& result, const MutableView& buffer) {
  require(result.kind() == Tensor::Kind::tensor && result.dtype() != DType::string,
          "'{}' is not a tensor of numbers, and so cannot be written to a buffer", name);
  if (result.dtype() == buffer.dtype() && result.shape() == buffer.shape()) return;
  fail("'{}' is {}{}, but its buffer is {}{}", name, dtype_name(result.dtype()),
       toString(result.shape()), dtype_name(buffer.dtype()), toString(buffer.shape()));
}

}  // namespace

void InferenceSession::run_into(const Feed& feed,
                                const std::map<std::string, MutableView>& buffers) {
  std::vector<std::string> names;
  names.reserve(buffers.size());
  for (const auto& [name, buffer] : buffers) names.push_back(name);
  const std::vector<Tensor> results = run(names, feed);

  for (size_t i = 0; i < names.size(); ++i) requireFit(names[i], results[i], buffers.at(names[i]));
  for (size_t i = 0; i < names.size(); ++i) {
    if (results[i].size() == 0) continue;
    std::memcpy(buffers.at(names[i]).mutable_data(), results[i].data(), results[i].nbytes());
  }
}

}  // namespace regrad
