#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "regrad/derivatives.hpp"
#include "regrad/model.hpp"
#include "regrad/patterns.hpp"

namespace regrad::python {
namespace {

using Names = std::vector<std::string>;

void bindPatterns(nb::module_& module) {
  nb::class_<PatternInfo>(module, "PatternInfo")
      .def_ro("name", &PatternInfo::name)
      .def_ro("enabled", &PatternInfo::enabled)
      .def_ro("mandatory", &PatternInfo::mandatory)
      .def_ro("summary", &PatternInfo::summary);
  module.def("patterns", &patterns);

  nb::class_<PatternChoices>(module, "PatternChoices").def(nb::init<Names, Names>());
  nb::class_<Patterns>(module, "Patterns")
      .def(nb::init<const std::string&, const PatternChoices&>())
      .def("enabled", &Patterns::enabled);

  nb::class_<Report>(module, "Report")
      .def_ro("patterns", &Report::patterns)
      .def_ro("graph", &Report::graph)
      .def_ro("arena_bytes", &Report::arena_bytes);
}

}  // namespace

void bindDerivatives(nb::module_& module) {
  bindPatterns(module);
  module.def("grad", [](const Model& model, const std::string& of, const Names& wrt) {
    return grad(model, of, wrt);
  });
  module.def("named_grad", [](const Model& model, const std::string& of,
                              const std::vector<std::pair<std::string, std::string>>& names) {
    std::vector<Wrt> wrt;
    wrt.reserve(names.size());
    for (const auto& [tensor, output] : names) wrt.emplace_back(tensor, output);
    return grad(model, of, wrt);
  });
}

}  // namespace regrad::python
