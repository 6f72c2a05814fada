#pragma once

#include "binding.hpp"

namespace regrad::python {

DType dtypeNamed(const std::string& name);

/// The Builder, and the extensions that are written with it.
void bindBuilder(nb::module_& module);

}  // namespace regrad::python
