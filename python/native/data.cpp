#include "data.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "regrad/data.hpp"
#include "regrad/task.hpp"
#include "text.hpp"

namespace regrad::python {
namespace {

void bindOptions(nb::module_& module) {
  nb::class_<TableOptions>(module, "TableOptions")
      .def_rw("separator", &TableOptions::separator)
      .def_rw("decimal", &TableOptions::decimal)
      .def_rw("header", &TableOptions::header)
      .def_rw("encoding", &TableOptions::encoding)
      .def_rw("columns", &TableOptions::columns)
      .def_rw("ignore", &TableOptions::ignore);
  nb::class_<ImageOptions>(module, "ImageOptions")
      .def_rw("size", &ImageOptions::size)
      .def_rw("resize", &ImageOptions::resize)
      .def_rw("mean", &ImageOptions::mean)
      .def_rw("std", &ImageOptions::std)
      .def_rw("crop", &ImageOptions::crop)
      .def_rw("flip", &ImageOptions::flip)
      .def_rw("split", &ImageOptions::split)
      .def_rw("threads", &ImageOptions::threads);
  nb::class_<DatasetOptions>(module, "DatasetOptions")
      .def(nb::init<>())
      .def("name_target",
           [](DatasetOptions& options, const std::string& name) {
             if (options.targets.size() != 1) options.targets = DatasetOptions().targets;
             options.targets[0].name = name;
           })
      .def("drop_target", [](DatasetOptions& options) { options.targets.clear(); })
      .def_rw("target", &DatasetOptions::target)
      .def_rw("classes", &DatasetOptions::classes)
      .def_rw("scale", &DatasetOptions::scale)
      .def_rw("ignore_index", &DatasetOptions::ignore_index)
      .def_rw("sample_weight", &DatasetOptions::sample_weight)
      .def_rw("keep", &DatasetOptions::keep)
      .def_rw("table", &DatasetOptions::table)
      .def_rw("images", &DatasetOptions::images)
      .def(
          "read_text",
          [](DatasetOptions& options, std::optional<int64_t> max_length, bool raw) {
            options.text = {max_length, raw, openTokenizer};
          },
          nb::arg("max_length").none(), nb::arg("raw"));
  module.def("dataset_options", [](const Model& model) { return dataset_options(model); });
}

void bindDataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def("rows", &Dataset::rows)
      .def("classes", [](const Dataset& dataset) { return dataset.info().classes; })
      .def("columns", [](const Dataset& dataset) { return dataset.info().columns; })
      .def("notes", [](const Dataset& dataset) { return dataset.info().notes; })
      .def(
          "read",
          [](const Dataset& dataset, const std::vector<int64_t>& rows,
             std::optional<uint64_t> seed) {
            return toArrays(withoutGil([&] { return dataset.read(rows, seed); }));
          },
          nb::arg("rows"), nb::arg("seed").none());
  module.def(
      "open_dataset",
      [](const std::vector<std::pair<std::string, std::string>>& named,
         const DatasetOptions& options) {
        std::vector<DataFile> files;
        files.reserve(named.size());
        for (const auto& [name, path] : named) files.push_back({path, name});
        return open_dataset(files, options);
      },
      WithoutGil());
}

void bindFrame(nb::module_& module) {
  nb::class_<DataFrame>(module, "DataFrame")
      .def(nb::init<>())
      .def("set_file",
           [](DataFrame& frame, const std::string& path, decltype(DataFrame::read) read) {
             frame.file = path;
             frame.read = [read = std::move(read)](std::optional<int64_t> part) {
               return callingPython([&] { return read(part); });
             };
           })
      .def("add", [](DataFrame& frame, const nb::dict& columns) {
        if (frame.read) frame.columns = std::exchange(frame.read, nullptr)(std::nullopt).columns;
        const BorrowedFeed lent(columns);
        for (const auto& [name, values] : lent.feed()) {
          frame.columns.push_back({name, Tensor::copy_of(values)});
        }
      });
  module.def(
      "open_frame",
      [](const DataFrame& frame, const DatasetOptions& options) {
        return open_dataset(frame, options);
      },
      WithoutGil());
}

}  // namespace

void bindData(nb::module_& module) {
  module.def("read_array", [](const std::string& path) {
    return toArray(withoutGil([&] { return read_array(path); }));
  });
  module.def("read_arrays", [](const std::string& path) {
    return toArrays(withoutGil([&] { return read_arrays(path); }));
  });
  module.def("is_parquet", [](const std::string& path) { return detail::is_parquet(path); });
  bindOptions(module);
  bindDataset(module);
  bindFrame(module);
}

}  // namespace regrad::python
