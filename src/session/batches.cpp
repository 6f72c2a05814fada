#include "session/batches.hpp"

#include <cstring>

#include "base/error.hpp"

namespace regrad::session {

Batches::Batches(const Feed& data, int64_t size) : data_(data), size_(size) {
  require(size >= 1, "batch_size must be at least 1, not {}", size);
  require(!data.empty(), "the data holds no arrays");
  const auto& [firstName, first] = *data.begin();
  for (const auto& [name, array] : data) {
    require(!array.shape().empty(),
            "'{}' is a scalar, but data holds its rows along its first axis", name);
    require(array.shape()[0] == first.shape()[0], "'{}' has {} rows, but '{}' has {}", name,
            array.shape()[0], firstName, first.shape()[0]);
    require(array.shape()[0] > 0, "'{}' has no rows", name);
    Ints shape = array.shape();
    shape[0] = size_ = std::min(size_, shape[0]);
    buffers_[name] = Tensor(array.dtype(), shape);
  }
  order_ = sequence(0, first.shape()[0]);
}

// std::shuffle would give another order with each standard library.
void Batches::shuffle(std::mt19937_64& random) {
  order_ = sequence(0, std::ssize(order_));
  for (size_t left = order_.size(); left > 1; --left)
    std::swap(order_[left - 1], order_[random() % left]);
}

Feed Batches::operator[](int64_t batch) {
  Feed feed;
  for (const auto& [name, array] : data_) {
    Ints shape = array.shape();
    const size_t rowBytes = array.nbytes() / std::exchange(shape[0], rowsIn(batch));
    auto* rows = static_cast<std::byte*>(buffers_.at(name).mutable_data());
    for (int64_t i = 0; rowBytes > 0 && i < shape[0]; ++i) {
      std::memcpy(
          rows + i * rowBytes,
          static_cast<const std::byte*>(array.data()) + order_[batch * size_ + i] * rowBytes,
          rowBytes);
    }
    feed[name] = TensorView(array.dtype(), rows, shape);
  }
  return feed;
}

}  // namespace regrad::session
