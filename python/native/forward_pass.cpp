#include "regrad/training.hpp"
#include "sessions.hpp"

namespace regrad::python {
namespace {

/// A pass, with the arrays of its state, which its backward pass reads.
struct LendingPass {
  std::shared_ptr<const BorrowedFeed> state;
  ForwardPass pass;
};

LendingPass runForward(TrainingSession& trainer, const nb::dict& arrays, const nb::dict& state,
                       ForwardOptions options) {
  const BorrowedFeed inputs(arrays);
  const auto lent = std::make_shared<const BorrowedFeed>(state);
  options.state = lent->feed();
  return {lent, withoutGil([&] { return trainer.forward(inputs.feed(), options); })};
}

}  // namespace

void bindForwardPass(nb::module_& module) {
  nb::class_<ForwardOptions>(module, "ForwardOptions")
      .def(nb::init<>())
      .def_rw("outputs", &ForwardOptions::outputs, nb::arg().none())
      .def_rw("input_gradients", &ForwardOptions::input_gradients)
      .def_rw("weight_gradients", &ForwardOptions::weight_gradients, nb::arg().none())
      .def_rw("training", &ForwardOptions::training)
      .def_rw("seed", &ForwardOptions::seed, nb::arg().none());
  nb::class_<LendingPass>(module, "ForwardPass")
      .def("outputs", [](const LendingPass& self) { return toArrays(self.pass.outputs()); })
      .def("statistics", [](const LendingPass& self) { return toArrays(self.pass.statistics()); })
      .def("backward", [](const LendingPass& self, const nb::dict& arrays) {
        const BorrowedFeed gradients(arrays);
        return toArrays(withoutGil([&] { return self.pass.backward(gradients.feed()); }));
      });
  module.def("forward", &runForward);
}

}  // namespace regrad::python
