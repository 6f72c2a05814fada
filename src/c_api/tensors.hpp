#pragma once

#include <map>
#include <string>
#include <vector>

#include "regrad/inference.hpp"
#include "regrad/regrad.h"

// From DLPack's tensors to Regrad's, and back.

namespace regrad::c_api {

/// A feed that points into the caller's tensors, or into copies of those that are not dense.
///
/// It and BorrowedBuffers leave their entries to the thread's next call. So they allocate nothing
/// for dense tensors whose names and ranks the thread has passed before.
class BorrowedFeed {
 public:
  BorrowedFeed(const regrad_named_tensor* items, size_t count, const char* argument);
  BorrowedFeed(const BorrowedFeed&) = delete;
  BorrowedFeed& operator=(const BorrowedFeed&) = delete;
  ~BorrowedFeed();

  const Feed& feed() const { return feed_; }

 private:
  Feed feed_;
  std::vector<Tensor> copies_;
};

class BorrowedBuffers {
 public:
  BorrowedBuffers(const regrad_named_tensor* items, size_t count);
  BorrowedBuffers(const BorrowedBuffers&) = delete;
  BorrowedBuffers& operator=(const BorrowedBuffers&) = delete;
  ~BorrowedBuffers();

  const std::map<std::string, MutableView>& buffers() const { return buffers_; }

 private:
  std::map<std::string, MutableView> buffers_;
};

regrad_tensors* newTensors(Tensors tensors);
/// Types and shapes, with no data.
regrad_tensors* newTensors(const std::vector<TensorInfo>& infos);

}  // namespace regrad::c_api
