#pragma once

#include <cstddef>
#include <functional>

#include "base/thread_pool.hpp"

namespace regrad {

/// The memory and threads of one run of a kernel.
struct Call {
  const void* const* inputs;
  void* const* outputs;
  std::byte* scratch;  ///< Kernel::scratchBytes of unset memory, aligned to kAlignment
  ThreadPool& pool;

  template <class T = float>
  const T* in(size_t i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T = float>
  T* out(size_t i) const {
    return static_cast<T*>(outputs[i]);
  }
};

/// An operation prepared for fixed shapes. `run` allocates nothing and keeps no state.
struct Kernel {
  std::function<void(const Call&)> run;
  size_t scratchBytes = 0;
};

}  // namespace regrad
