#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "builder.hpp"
#include "regrad/check.hpp"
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

  nb::class_<KernelReport>(module, "KernelReport")
      .def_ro("node", &KernelReport::node)
      .def_ro("phase", &KernelReport::phase)
      .def_ro("kernel", &KernelReport::kernel)
      .def_ro("seconds", &KernelReport::seconds)
      .def_ro("multiply_adds", &KernelReport::multiply_adds)
      .def_ro("bytes", &KernelReport::bytes);
  nb::class_<Report>(module, "Report")
      .def_ro("dot", &Report::dot)
      .def_ro("kernels", &Report::kernels)
      .def_ro("peak", &Report::peak)
      .def_ro("patterns", &Report::patterns)
      .def_ro("graph", &Report::graph)
      .def_ro("arena_bytes", &Report::arena_bytes);
}

void bindCheck(nb::module_& module) {
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("tensor", &Comparison::tensor)
      .def_ro("against", &Comparison::against)
      .def_ro("error", &Comparison::error)
      .def_ro("tolerance", &Comparison::tolerance)
      .def("passed", &Comparison::passed);
  module.def(
      "check_model",
      [](const Model& model, const nb::dict& arrays, const Names& wrt, std::optional<int> threads,
         const std::string& device) {
        const BorrowedFeed borrowed(arrays);
        return withoutGil(
            [&] { return check_model(model, {borrowed.feed(), wrt, threads, device}); });
      },
      nb::arg("model"), nb::arg("feed"), nb::arg("wrt"), nb::arg("threads").none(),
      nb::arg("device"));
}

}  // namespace

void bindDerivatives(nb::module_& module) {
  bindPatterns(module);
  bindBuilder(module);
  bindCheck(module);
  nb::class_<Wrt>(module, "Wrt")
      .def(nb::init<std::string>())
      .def(nb::init<std::string, std::string>());
  module.def("grad", &grad);
  module.def("vjp", &vjp);
  module.def("jvp", &jvp);
  module.def("hvp", &hvp);
  nb::class_<MatrixOptions>(module, "MatrixOptions")
      .def(nb::init<std::optional<int64_t>>(), nb::arg("batch_axis").none());
  module.def("jacobian", &jacobian);
  module.def("hessian", &hessian);
  module.def("save_for_casadi", [](const Model& model, const std::string& path) {
    withoutGil([&] { save_for_casadi(model, path); });
  });
  module.def("derivative_warnings", &derivative_warnings);
  nb::class_<WrtList>(module, "WrtList").def(nb::init<std::vector<Wrt>>());
}

}  // namespace regrad::python
