#include "regrad/training.hpp"

#include <nanobind/stl/function.h>

#include "borrowed_data.hpp"
#include "sessions.hpp"

namespace regrad::python {
namespace {

using namespace nb::literals;
using Count = std::optional<int64_t>;
using Path = std::optional<std::string>;

std::vector<Metrics> fit(TrainingSession& trainer, nb::handle data, nb::handle validation,
                         FitOptions options, const nb::callable& callback) {
  const BorrowedData rows(data);
  std::optional<BorrowedData> held_out;
  if (!validation.is_none()) options.validation = held_out.emplace(validation).data();
  // Python handles signals as it enters the callback, so Ctrl-C ends `fit` within a step.
  options.callback = [&](const Progress& progress) {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<bool>(callback(Progress(progress)));
  };
  return withoutGil([&] { return trainer.fit(rows.data(), options); });
}

Metrics evaluateSession(TrainingSession& trainer, nb::handle data, const EvaluateOptions& options) {
  const BorrowedData rows(data);
  return withoutGil([&] { return trainer.evaluate(rows.data(), options); });
}

nb::dict steps(TrainingSession& trainer, nb::handle data, const Keep& keep,
               const std::map<std::string, Keep>& keep_by_name, int64_t batch_size) {
  const BorrowedData feeds(data);
  const StepsOptions options{keep, keep_by_name, batch_size};
  nb::dict results;
  for (const auto& [name, kept] :
       withoutGil([&] { return trainer.steps(feeds.data(), options); })) {
    nb::list arrays;
    for (const Tensor& tensor : kept) arrays.append(toArray(tensor));
    results[nb::cast(name)] = arrays;
  }
  return results;
}

nb::dict gradients(TrainingSession& trainer, const nb::dict& arrays, bool per_sample) {
  const BorrowedFeed borrowed(arrays);
  return toArrays(withoutGil([&] { return trainer.gradients(borrowed.feed(), {per_sample}); }));
}

nb::tuple valueAndGradients(TrainingSession& trainer, const nb::dict& arrays) {
  const BorrowedFeed borrowed(arrays);
  const auto [loss, all] = withoutGil([&] { return trainer.value_and_gradients(borrowed.feed()); });
  return nb::make_tuple(loss, toArrays(all));
}

template <auto method>
void takePath(TrainingSession& trainer, const std::string& path) {
  withoutGil([&] { (trainer.*method)(path); });
}

void bindFit(nb::module_& module) {
  nb::class_<Progress>(module, "Progress", "How far `TrainingSession.fit` has come.")
      .def_ro("epoch", &Progress::epoch, "Counted from 1.")
      .def_ro("epochs", &Progress::epochs)
      .def_ro("batch", &Progress::batch, "Batches done in this epoch.")
      .def_ro("batches", &Progress::batches, "0 where the data does not say.")
      .def_ro("steps", &Progress::steps, "Steps done since `fit` began.")
      .def_ro("rows", &Progress::rows, "Rows done since `fit` began.")
      .def_ro("seconds", &Progress::seconds, "Since `fit` began.")
      .def_ro("loss", &Progress::loss, "The mean over this epoch so far.")
      .def_ro("metrics", &Progress::metrics, "None, but in one more call as each epoch ends.");
  using Bar = detail::ProgressBar;
  nb::class_<Bar>(module, "ProgressBar")
      .def(nb::init<bool, decltype(Bar::columns), decltype(Bar::write)>())
      .def("show", &Bar::show)
      .def("close", &Bar::close);

  nb::class_<FitOptions>(module, "FitOptions")
      .def(
          "__init__",
          [](FitOptions* self, Count epochs, Count batch_size, bool shuffle, Count patience,
             const Path& checkpoint, Count checkpoint_every, bool resume, const Path& log,
             Count log_every, const Path& plot) {
            new (self)
                FitOptions{epochs,     batch_size,       {},     shuffle, {},        patience,
                           checkpoint, checkpoint_every, resume, log,     log_every, plot};
          },
          "epochs"_a.none(), "batch_size"_a.none(), "shuffle"_a, "patience"_a.none(),
          "checkpoint"_a.none(), "checkpoint_every"_a.none(), "resume"_a, "log"_a.none(),
          "log_every"_a.none(), "plot"_a.none())
      .def_rw("metrics", &FitOptions::metrics)
      .def_rw("monitor", &FitOptions::monitor)
      .def_rw("target", &FitOptions::target)
      .def_rw("sample_weight", &FitOptions::sample_weight);
}

void bindTrainingOptions(nb::module_& module) {
  nb::class_<LoRA>(module, "LoRA")
      .def(nb::init<int64_t, double, Names, double, decltype(LoRA::rank_pattern),
                    decltype(LoRA::alpha_pattern)>());
  using Options = TrainingOptions;
  nb::class_<Options>(module, "TrainingOptions")
      .def(nb::init<>())
      .def_rw("loss", &Options::loss)
      .def_rw("optimizer", &Options::optimizer)
      .def_rw("train", &Options::train, nb::arg().none())
      .def_rw("freeze", &Options::freeze)
      .def_rw("lora", &Options::lora, nb::arg().none())
      .def_rw("batch_norm", &Options::batch_norm)
      .def_rw("accumulate", &Options::accumulate)
      .def_rw("clip_norm", &Options::clip_norm, nb::arg().none())
      .def_rw("precision", &Options::precision)
      .def_rw("optimizer_precision", &Options::optimizer_precision)
      .def_rw("profile", &Options::profile)
      .def_rw("memory_limit", &Options::memory_limit, nb::arg().none())
      .def_rw("distributed", &Options::distributed)
      .def_rw("shard_optimizer", &Options::shard_optimizer)
      .def_rw("dropout", &Options::dropout)
      .def_rw("sync_batch_norm", &Options::sync_batch_norm)
      .def_rw("seed", &Options::seed)
      .def_rw("threads", &Options::threads, nb::arg().none())
      .def_rw("device", &Options::device)
      .def_rw("anchors", &Options::anchors)
      .def_rw("patterns", &Options::patterns)
      .def_rw("groups", &Options::groups)
      .def_rw("average", &Options::average, nb::arg().none());
}

}  // namespace

void bindTraining(nb::module_& module) {
  using Session = TrainingSession;
  bindFit(module);
  bindTrainingOptions(module);
  module.def("Grad", &Grad);
  module.def("rank", &rank, WithoutGil());
  module.def("world_size", &world_size, WithoutGil());
  sessionClass<Session, TrainingOptions>(module, "TrainingSession")
      .def("step", &feedTo<Session, &Session::step>)
      .def("steps", &steps)
      .def("gradients", &gradients)
      .def("value_and_gradients", &valueAndGradients)
      .def("apply_gradients", &takeFeed<Session, &Session::apply_gradients>)
      .def("fit", &fit, "data"_a, "validation"_a.none(), "options"_a, "callback"_a)
      .def("evaluate", &evaluateSession)
      .def("weight_info", &Session::weight_info)
      .def("weights",
           [](const Session& trainer) {
             return toArrays(withoutGil([&] { return trainer.weights(); }));
           })
      .def("state",
           [](const Session& trainer) {
             return toArrays(withoutGil([&] { return trainer.state(); }));
           })
      .def("load_state", &takeFeed<Session, &Session::load_state>)
      .def("flatten",
           [](const Session& trainer, const nb::dict& arrays) {
             return toArray(trainer.flatten(BorrowedFeed(arrays).feed()));
           })
      .def("unflatten",
           [](const Session& trainer, const nb::dict& one) {
             return toArrays(trainer.unflatten(BorrowedFeed(one).feed().at("flat")));
           })
      .def("lr", &Session::lr, WithoutGil())
      .def("set_lr", &Session::set_lr, WithoutGil())
      .def("loss_scale", &Session::loss_scale, WithoutGil())
      .def("overflows", &Session::overflows, WithoutGil())
      .def(
          "model",
          [](const Session& trainer, const std::string& part, bool requantize) {
            return trainer.model({part, requantize});
          },
          WithoutGil())
      .def(
          "save",
          [](const Session& trainer, const std::string& path, const std::string& part,
             bool requantize) { trainer.save(path, {part, requantize}); },
          WithoutGil())
      .def("save_checkpoint", &takePath<&Session::save_checkpoint>)
      .def("load_checkpoint", &takePath<&Session::load_checkpoint>)
      .def(
          "save_adapter",
          [](const Session& trainer, const std::string& path, const std::string& format) {
            trainer.save_adapter(path, format);
          },
          WithoutGil())
      .def("load_adapter", &takePath<&Session::load_adapter>);
}

}  // namespace regrad::python
