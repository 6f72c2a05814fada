#pragma once

#include "binding.hpp"

namespace regrad::python {

void bindData(nb::module_& module);

}  // namespace regrad::python
