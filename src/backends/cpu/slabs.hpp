#pragma once

#include "backends/schedule.hpp"
#include "plan/slabs.hpp"

namespace regrad::backends {

/// Each thread takes whole slabs. `forms` has the kernels of each form, made for one thread.
Kernel slabKernel(std::shared_ptr<const plan::Slabs> slabs, std::vector<Schedule> forms,
                  int threads);

}  // namespace regrad::backends
