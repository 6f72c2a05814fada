#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>

#include "regrad/losses.hpp"
#include "regrad/optimizers.hpp"
#include "sessions.hpp"

// Options arrive by position, in the order of the members of their structs.

namespace regrad::python {
namespace {

using namespace nb::literals;
using Text = std::string;
using Numbers = std::vector<double>;
using Pair = std::array<double, 2>;

template <class Options, class... Members>
Loss lossOf(const Text& tensor, Members... members) {
  return Loss(Loss::Term{tensor, Options{std::move(members)...}});
}

void bindSchedules(nb::module_& module) {
  nb::class_<LearningRate>(module, "LearningRate")
      .def(nb::init<double>())
      .def(nb::init<std::function<double(int64_t)>>())
      .def("at", &LearningRate::operator());
  module.def("Warmup", &Warmup);
  module.def("Step", &Step);
  module.def("Cosine", [](double lr, int64_t steps, int64_t warmup, double final_lr) {
    return Cosine(lr, steps, {warmup, final_lr});
  });
  module.def("Linear", [](double lr, int64_t steps, int64_t warmup, double final_lr) {
    return Linear(lr, steps, {warmup, final_lr});
  });
  module.def("OneCycle", [](double lr, int64_t steps, double start, double first, double last) {
    return OneCycle(lr, steps, {start, first, last});
  });
}

template <class Settings, class... Members>
void bindOptimizer(nb::module_& module, const char* name) {
  nb::class_<Settings>(module, name).def(nb::init<LearningRate, Members...>());
}

}  // namespace

void bindLosses(nb::module_& module) {
  using ClassAxis = std::optional<int64_t>;
  nb::class_<Loss>(module, "Loss")
      .def(nb::init<>())
      .def(nb::init<const Text&>())
      .def("targets", &Loss::targets)
      .def("plus", [](const Loss& a, const Loss& b) { return a + b; })
      .def("times", [](const Loss& loss, double factor) { return loss * factor; });
  module.def("CrossEntropy",
             &lossOf<CrossEntropyOptions, Text, ClassAxis, int64_t, double, Text, Numbers>,
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("NLL", &lossOf<NLLOptions, Text, ClassAxis, int64_t, Text, Numbers>, nb::arg(),
             nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("MSE", &lossOf<MSEOptions, Text, Text>);
  module.def("L1", &lossOf<L1Options, Text, Text>);
  module.def("Huber", &lossOf<HuberOptions, Text, double, Text>);
  module.def("BCEWithLogits",
             &lossOf<BCEWithLogitsOptions, Text, Text, Numbers, Numbers, std::optional<int64_t>>,
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("KLDiv", &lossOf<KLDivOptions, Text, Text, bool>);
  module.def("Contrastive", &lossOf<ContrastiveOptions, Text, double, Text>);
  module.def("CTC", &lossOf<CTCOptions, Text, Text, Text, int64_t, Text, bool, bool>);
}

void bindOptimizers(nb::module_& module) {
  bindSchedules(module);
  bindOptimizer<SGD, double, double, double, bool>(module, "SGD");
  bindOptimizer<Adam, Pair, double, double, bool>(module, "Adam");
  bindOptimizer<AdamW, Pair, double, double, bool>(module, "AdamW");
  bindOptimizer<SparseAdam, Pair, double>(module, "SparseAdam");
  bindOptimizer<Adamax, Pair, double, double>(module, "Adamax");
  bindOptimizer<Adagrad, double, double, double, double>(module, "Adagrad");
  bindOptimizer<Adadelta, double, double, double>(module, "Adadelta");
  bindOptimizer<RMSprop, double, double, double, double, bool>(module, "RMSprop");
  bindOptimizer<Muon, double, double, bool, std::array<double, 3>, double, int64_t, Text>(module,
                                                                                          "Muon");
  bindOptimizer<LAMB, Pair, double, double>(module, "LAMB");
  nb::class_<LBFGS>(module, "LBFGS")
      .def(nb::init<LearningRate, int64_t, std::optional<int64_t>, double, double, int64_t,
                    std::optional<Text>>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none());

  nb::class_<WeightGroup>(module, "WeightGroup")
      .def(nb::init<Names, std::optional<LearningRate>, double, std::optional<double>,
                    std::optional<Optimizer>>(),
           "weights"_a, "lr"_a.none(), "lr_scale"_a, "weight_decay"_a.none(), "optimizer"_a.none());
  nb::class_<Average>(module, "Average")
      .def(nb::init<std::optional<double>, int64_t>(), "decay"_a.none(), "start"_a);
}

}  // namespace regrad::python
