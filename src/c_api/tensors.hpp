#pragma once

#include <map>
#include <string>
#include <vector>

#include "regrad/inference.hpp"
#include "regrad/regrad.h"

// From DLPack's tensors to Regrad's, and back.

namespace regrad::c_api {

/// A feed that points into the caller's tensors, or into copies of those that are not dense.
class BorrowedFeed {
 public:
  BorrowedFeed(const regrad_named_tensor* items, size_t count, const char* argument);

  const Feed& feed() const { return feed_; }

 private:
  Feed feed_;
  std::vector<Tensor> copies_;
};

std::map<std::string, MutableView> buffersOf(const regrad_named_tensor* items, size_t count);

regrad_tensors* newTensors(Tensors tensors);
/// Types and shapes, with no data.
regrad_tensors* newTensors(const std::vector<TensorInfo>& infos);

}  // namespace regrad::c_api
