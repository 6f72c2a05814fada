#pragma once

#include "base/ints.hpp"
#include "base/thread_pool.hpp"
#include "regrad/tensor.hpp"

namespace regrad::backends {

/// The tensor of `shape` whose elements lie at `strides` from `source`. Without a pool, this thread
/// copies them all.
Tensor gathered(DType dtype, const Ints& shape, const void* source, const Ints& strides,
                ThreadPool* pool);

}  // namespace regrad::backends
