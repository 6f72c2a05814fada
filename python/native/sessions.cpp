#include "sessions.hpp"

#include "regrad/inference.hpp"

namespace regrad::python {
namespace {

using namespace nb::literals;

void bindInference(nb::module_& module) {
  nb::class_<InferenceOptions>(module, "InferenceOptions")
      .def(nb::init<std::optional<int>, std::string, Names, Patterns, bool>(), "threads"_a.none(),
           "device"_a, "anchors"_a, "patterns"_a, "profile"_a);

  sessionClass<InferenceSession, InferenceOptions>(module, "InferenceSession")
      .def("run_named", [](InferenceSession& session, const Names& names, const nb::dict& arrays) {
        const BorrowedFeed borrowed(arrays);
        nb::list results;
        for (Tensor& result : withoutGil([&] { return session.run(names, borrowed.feed()); })) {
          results.append(toArray(std::move(result)));
        }
        return results;
      });
}

}  // namespace

void bindSessions(nb::module_& module) {
  bindInference(module);
  bindGenerating(module);
  bindLosses(module);
  bindOptimizers(module);
  bindTraining(module);
  bindForwardPass(module);
  bindPredicting(module);
}

}  // namespace regrad::python
