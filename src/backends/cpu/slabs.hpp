#pragma once

#include "backends/schedule.hpp"
#include "kernels/matmul.hpp"
#include "plan/slabs.hpp"

namespace regrad::backends {

/// A weight that all slabs read. It is packed once, before they run.
struct SharedPacking {
  size_t source;         ///< the input of the step
  const void* constant;  ///< which stands in its place, unless it is null
  int64_t offset;        ///< in bytes
  kernels::Prepacked prepacked;
};

/// Each thread takes whole slabs. `forms` has the kernels of each form, made for one thread. Their
/// inputs are those of the form's plan, and then the `packings`.
Kernel slabKernel(std::shared_ptr<const plan::Slabs> slabs, std::vector<Schedule> forms,
                  std::vector<SharedPacking> packings, const ThreadPool& pool);

}  // namespace regrad::backends
