#include <nanobind/stl/function.h>

#include "borrowed_data.hpp"
#include "regrad/predict.hpp"
#include "sessions.hpp"

namespace regrad::python {

// nanobind takes the GIL for each call of a std::function that wraps a Python function.
void bindPredicting(nb::module_& module) {
  using namespace nb::literals;
  using Watcher = std::function<void(Progress)>;
  using Size = std::optional<int64_t>;
  nb::class_<RunOptions>(module, "RunOptions")
      .def(
          "__init__",
          [](RunOptions* self, std::optional<int> threads, const std::string& device,
             const Loss& loss, const std::string& prediction,
             const decltype(RunOptions::warn)& warn) {
            new (self) RunOptions{threads, device, {loss, prediction}, warn};
          },
          "threads"_a.none(), "device"_a, "loss"_a, "prediction"_a, "warn"_a);
  nb::class_<EvaluateOptions>(module, "EvaluateOptions")
      .def(
          "__init__",
          [](EvaluateOptions* self, const Names& metrics, const Names& target,
             const std::string& sample_weight, Size batch_size,
             const std::optional<std::string>& plot, const Watcher& callback) {
            new (self) EvaluateOptions{metrics, target, sample_weight, batch_size, plot, callback};
          },
          "metrics"_a, "target"_a, "sample_weight"_a, "batch_size"_a.none(), "plot"_a.none(),
          "callback"_a);
  nb::class_<PredictOptions>(module, "PredictOptions")
      .def(nb::init<int64_t, Names, Size, Watcher, int64_t>(), "batch_size"_a, "keep"_a,
           "top"_a.none(), "callback"_a, "max_tokens"_a);

  module.def("predict", [](const Model& model, nb::handle data, const PredictOptions& options,
                           const RunOptions& run) {
    const BorrowedData rows(data);
    return toArrays(withoutGil([&] { return predict(model, rows.data(), options, run); }));
  });
  module.def("evaluate", [](const Model& model, nb::handle data, const EvaluateOptions& options,
                            const RunOptions& run) {
    const BorrowedData rows(data);
    return withoutGil([&] { return evaluate(model, rows.data(), options, run); });
  });
}

}  // namespace regrad::python
