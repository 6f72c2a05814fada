#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "builder.hpp"
#include "regrad/files.hpp"
#include "regrad/model.hpp"
#include "regrad/patterns.hpp"

namespace regrad::python {
namespace {

void bindModel(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype",
                   [](const TensorInfo& info) { return std::string(dtype_name(info.dtype)); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("has_rank", &TensorInfo::has_rank)
      .def_prop_ro("kind",
                   [](const TensorInfo& info) {
                     using Kind = TensorView::Kind;
                     return info.kind == Kind::sequence ? "sequence"
                            : info.kind == Kind::map    ? "map"
                                                        : "tensor";
                   })
      .def_ro("optional", &TensorInfo::optional);

  nb::class_<Model>(module, "Model")
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("weights", [](const Model& model) { return toArrays(model.weights()); })
      .def("weight_info", &Model::weight_info)
      .def("non_weights", &Model::non_weights)
      .def("metadata", &Model::metadata)
      .def("with_metadata", &Model::with_metadata)
      .def("with_head", &Model::with_head, nb::arg("classes"), nb::arg("output").none(),
           nb::arg("seed"))
      .def("with_outputs", &Model::with_outputs)
      .def("parts", &Model::parts)
      .def("part", &Model::part)
      .def("tie", &Model::tie)
      .def("untie", &Model::untie)
      .def("reinitialized", &Model::reinitialized)
      .def("quantized", &Model::quantized, WithoutGil())
      .def(
          "astype",
          [](const Model& model, const std::string& dtype) {
            return model.astype(dtypeNamed(dtype));
          },
          WithoutGil())
      .def("opsets", &Model::opsets)
      .def("op_counts", &Model::op_counts)
      .def("unsupported_ops", &Model::unsupported_ops)
      .def("warnings", &Model::warnings)
      .def(
          "save",
          [](const Model& model, const std::string& path, std::optional<int64_t> opset) {
            model.save(path, opset);
          },
          nb::arg("path"), nb::arg("opset").none(), WithoutGil())
      .def("to_bytes", [](const Model& model) {
        const std::vector<std::byte> bytes = withoutGil([&] { return model.to_bytes(); });
        return nb::bytes(bytes.data(), bytes.size());
      });

  module.def("load_file", [](const std::string& path) { return load(path); }, WithoutGil());
  // As arrays, which spares a copy each way.
  module.def("verbatim_bytes", [](const Model& model) {
    const auto bytes = std::make_shared<const std::vector<std::byte>>(
        withoutGil([&] { return detail::verbatim_bytes(model); }));
    return toArray({{DType::uint8, bytes->data(), {std::ssize(*bytes)}}, bytes});
  });
  module.def("load_array", [](const nb::ndarray<const uint8_t, nb::c_contig>& bytes) {
    return withoutGil([&] { return load(std::as_bytes(std::span(bytes.data(), bytes.size()))); });
  });
  module.def("load_bytes", [](const nb::bytes& bytes) {
    const std::span span(static_cast<const std::byte*>(bytes.data()), bytes.size());
    return withoutGil([&] { return load(span); });
  });
}

}  // namespace

void bindModels(nb::module_& module) {
  bindModel(module);
  bindDerivatives(module);
}

}  // namespace regrad::python
