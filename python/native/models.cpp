#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "regrad/model.hpp"
#include "regrad/patterns.hpp"

namespace regrad::python {
namespace {

using Names = std::vector<std::string>;

void bindModel(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype",
                   [](const TensorInfo& info) { return std::string(dtype_name(info.dtype)); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("has_rank", &TensorInfo::has_rank);

  nb::class_<Model>(module, "Model")
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("weights", [](const Model& model) { return toArrays(model.weights()); })
      .def("weight_info", &Model::weight_info)
      .def("opsets", &Model::opsets)
      .def("op_counts", &Model::op_counts)
      .def("unsupported_ops", &Model::unsupported_ops)
      .def("warnings", &Model::warnings)
      .def(
          "save", [](const Model& model, const std::string& path) { model.save(path); },
          WithoutGil())
      .def("to_bytes", [](const Model& model) {
        const std::vector<std::byte> bytes = withoutGil([&] { return model.to_bytes(); });
        return nb::bytes(bytes.data(), bytes.size());
      });

  module.def("load_file", [](const std::string& path) { return load(path); }, WithoutGil());
  module.def("load_bytes", [](const nb::bytes& bytes) {
    const std::span span(static_cast<const std::byte*>(bytes.data()), bytes.size());
    return withoutGil([&] { return load(span); });
  });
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

void bindModels(nb::module_& module) {
  bindModel(module);
  bindPatterns(module);
}

}  // namespace regrad::python
