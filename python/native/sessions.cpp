#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "regrad/inference.hpp"
#include "regrad/training.hpp"

namespace regrad::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;

/// Binds a method from a feed to results.
template <class Session, Tensors (Session::*method)(const Feed&)>
nb::dict feedTo(Session& session, const nb::dict& arrays) {
  const BorrowedFeed borrowed(arrays);
  return toArrays(withoutGil([&] { return (session.*method)(borrowed.feed()); }));
}

/// The class of either session, with the methods that they share.
template <class Session, class Options>
nb::class_<Session> sessionClass(nb::module_& module, const char* name) {
  return nb::class_<Session>(module, name)
      .def(nb::init<const Model&, const Options&>(), WithoutGil())
      .def("run", &feedTo<Session, &Session::run>)
      .def("get_inputs", &Session::get_inputs, WithoutGil())
      .def("get_outputs", &Session::get_outputs, WithoutGil())
      .def("report", &Session::report, WithoutGil())
      .def("take_warnings", &Session::take_warnings, WithoutGil());
}

void bindInference(nb::module_& module) {
  nb::class_<InferenceOptions>(module, "InferenceOptions")
      .def(nb::init<std::optional<int>, std::string, Names, Patterns>(), "threads"_a.none(),
           "device"_a, "anchors"_a, "patterns"_a);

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

void bindLosses(nb::module_& module) {
  nb::class_<Loss>(module, "Loss")
      .def(nb::init<const std::string&>())
      .def("plus", [](const Loss& a, const Loss& b) { return a + b; })
      .def("times", [](const Loss& loss, double factor) { return loss * factor; });

  nb::class_<CrossEntropyOptions>(module, "CrossEntropyOptions")
      .def(nb::init<std::string, std::optional<int64_t>, int64_t, double, std::string>(),
           "target"_a, "axis"_a.none(), "ignore_index"_a, "label_smoothing"_a, "reduction"_a);
  module.def("CrossEntropy", &CrossEntropy);

  nb::class_<MSEOptions>(module, "MSEOptions")
      .def(nb::init<std::string, std::string>(), "target"_a, "reduction"_a);
  module.def("MSE", &MSE);
}

void bindOptimizers(nb::module_& module) {
  nb::class_<LearningRate>(module, "LearningRate")
      .def(nb::init<double>())
      .def(nb::init<std::function<double(int64_t)>>());
  nb::class_<SGD>(module, "SGD")
      .def(nb::init<LearningRate, double, double, double, bool>(), "lr"_a, "momentum"_a,
           "dampening"_a, "weight_decay"_a, "nesterov"_a);
  nb::class_<AdamW>(module, "AdamW")
      .def(nb::init<LearningRate, std::array<double, 2>, double, double>(), "lr"_a, "betas"_a,
           "eps"_a, "weight_decay"_a);
}

std::vector<Metrics> fit(TrainingSession& trainer, const nb::dict& data, int64_t epochs,
                         int64_t batch_size, const std::optional<nb::dict>& validation,
                         bool shuffle, const nb::callable& callback) {
  FitOptions options{.epochs = epochs, .batch_size = batch_size, .shuffle = shuffle};
  const BorrowedFeed rows(data), held_out(validation.value_or(nb::dict()));
  if (validation) options.validation = held_out.feed();
  // Python handles signals as it enters the callback, so Ctrl-C ends `fit` within a step.
  options.callback = [&](const Progress& progress) {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<bool>(callback(Progress(progress)));
  };
  return withoutGil([&] { return trainer.fit(rows.feed(), options); });
}

Metrics evaluate(TrainingSession& trainer, const nb::dict& data,
                 std::optional<int64_t> batch_size) {
  const BorrowedFeed rows(data);
  return withoutGil([&] { return trainer.evaluate(rows.feed(), batch_size); });
}

void bindProgress(nb::module_& module) {
  nb::class_<Progress>(module, "Progress", "How far `TrainingSession.fit` has come.")
      .def_ro("epoch", &Progress::epoch, "Counted from 1.")
      .def_ro("epochs", &Progress::epochs)
      .def_ro("batch", &Progress::batch, "Batches done in this epoch.")
      .def_ro("batches", &Progress::batches)
      .def_ro("rows", &Progress::rows, "Rows done since `fit` began.")
      .def_ro("seconds", &Progress::seconds, "Since `fit` began.")
      .def_ro("loss", &Progress::loss, "The mean over this epoch so far.")
      .def_ro("metrics", &Progress::metrics, "None, but in one more call as each epoch ends.");
  module.def("progress_line", &progress_line);
}

void bindTraining(nb::module_& module) {
  module.def("Grad", &Grad);
  nb::class_<TrainingOptions>(module, "TrainingOptions")
      .def(nb::init<Loss, Optimizer, std::optional<Names>, Names, uint64_t, std::optional<int>,
                    std::string, Names, Patterns>(),
           "loss"_a, "optimizer"_a, "train"_a.none(), "freeze"_a, "seed"_a, "threads"_a.none(),
           "device"_a, "anchors"_a, "patterns"_a);

  sessionClass<TrainingSession, TrainingOptions>(module, "TrainingSession")
      .def("step", &feedTo<TrainingSession, &TrainingSession::step>)
      .def("gradients", &feedTo<TrainingSession, &TrainingSession::gradients>)
      .def("fit", &fit, "data"_a, "epochs"_a, "batch_size"_a, "validation"_a.none(), "shuffle"_a,
           "callback"_a)
      .def("evaluate", &evaluate, "data"_a, "batch_size"_a.none())
      .def("weights",
           [](const TrainingSession& trainer) {
             return toArrays(withoutGil([&] { return trainer.weights(); }));
           })
      .def("set_weights",
           [](TrainingSession& trainer, const nb::dict& arrays) {
             const BorrowedFeed weights(arrays);
             withoutGil([&] { trainer.set_weights(weights.feed()); });
           })
      .def("lr", &TrainingSession::lr, WithoutGil())
      .def("set_lr", &TrainingSession::set_lr, WithoutGil())
      .def("model", &TrainingSession::model, WithoutGil())
      .def(
          "save", [](TrainingSession& trainer, const std::string& path) { trainer.save(path); },
          WithoutGil());
}

}  // namespace

void bindSessions(nb::module_& module) {
  bindInference(module);
  bindLosses(module);
  bindOptimizers(module);
  bindProgress(module);
  bindTraining(module);
}

}  // namespace regrad::python
