#pragma once

#include "binding.hpp"

namespace regrad::python {

/// The Builder, and the extensions that are written with it.
void bindBuilder(nb::module_& module);

}  // namespace regrad::python
