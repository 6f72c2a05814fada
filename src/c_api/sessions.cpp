#include <algorithm>
#include <cmath>

#include "c_api/boundary.hpp"
#include "c_api/settings.hpp"
#include "c_api/tensors.hpp"

using namespace regrad;
using namespace regrad::c_api;

struct regrad_inference : InferenceSession {
  using InferenceSession::InferenceSession;
};

struct regrad_training : TrainingSession {
  using TrainingSession::TrainingSession;
};

namespace {

template <class Session>
Session& use(Session* session) {
  return *given(session, "session");
}

regrad_tensors* newScalars(const Metrics& metrics) {
  Tensors scalars;
  for (const auto& [name, value] : metrics) scalars[name] = Tensor::copy_of(TensorView(&value, {}));
  return newTensors(std::move(scalars));
}

/// Calls `work` with the data, the options that are left, and those of the run.
template <class Work>
regrad_error* onData(const regrad_named_tensor* rows, size_t array_count,
                     const regrad_option* options, size_t option_count, regrad_tensors** results,
                     char** warnings, Work work) {
  if (warnings) *warnings = nullptr;
  return produce(results, "results", [&] {
    const BorrowedFeed arrays(rows, array_count, "rows");
    Options unread(options, option_count);
    const Data data = dataOf(arrays.feed(), unread);
    RunOptions run = runOptions(unread);
    std::vector<std::string> told;
    run.warn = [&](const std::string& warning) { told.push_back(warning); };
    std::unique_ptr<regrad_tensors, void (*)(regrad_tensors*)> made(
        work(data, std::move(unread), run), regrad_tensors_free);
    if (warnings) *warnings = handOut(told);
    return made.release();
  });
}

/// An epoch that lacks a metric has NaN for it.
Tensors byMetric(const std::vector<Metrics>& epochs) {
  Tensors vectors;
  for (size_t epoch = 0; epoch < epochs.size(); ++epoch) {
    for (const auto& [name, value] : epochs[epoch]) {
      const auto [at, isNew] = vectors.try_emplace(name);
      if (isNew) {
        at->second = Tensor(DType::float64, {std::ssize(epochs)});
        std::ranges::fill(at->second.mutable_values<double>(), NAN);
      }
      at->second.mutable_values<double>()[epoch] = value;
    }
  }
  return vectors;
}

}  // namespace

regrad_error* regrad_inference_create(const regrad_model* model, const regrad_option* options,
                                      size_t option_count, regrad_inference** session) {
  return produce(session, "session", [&] {
    return new regrad_inference(*given(model, "model"), inferenceOptions({options, option_count}));
  });
}

void regrad_inference_free(regrad_inference* session) { delete session; }

regrad_error* regrad_inference_run(regrad_inference* session, const regrad_named_tensor* feed,
                                   size_t feed_count, regrad_tensors** results) {
  return produce(results, "results", [&] {
    return newTensors(use(session).run(BorrowedFeed(feed, feed_count, "feed").feed()));
  });
}

regrad_error* regrad_inference_run_named(regrad_inference* session, const char* const* names,
                                         size_t name_count, const regrad_named_tensor* feed,
                                         size_t feed_count, regrad_tensors** results) {
  return produce(results, "results", [&] {
    std::vector<std::string> wanted;
    for (const char* name : listOf(names, name_count, "names"))
      wanted.emplace_back(given(name, "a name"));
    regrad::require(!wanted.empty(), "'names' must list at least one output or anchor");
    const std::vector<regrad::Tensor> list =
        use(session).run(wanted, BorrowedFeed(feed, feed_count, "feed").feed());
    regrad::Tensors named;
    for (size_t i = 0; i < list.size(); ++i) named.emplace(wanted[i], list[i]);
    return newTensors(std::move(named));
  });
}

regrad_error* regrad_inference_run_into(regrad_inference* session, const regrad_named_tensor* feed,
                                        size_t feed_count, const regrad_named_tensor* buffers,
                                        size_t buffer_count) {
  return guarded([&] {
    use(session).run_into(BorrowedFeed(feed, feed_count, "feed").feed(),
                          BorrowedBuffers(buffers, buffer_count).buffers());
  });
}

regrad_error* regrad_inference_take_warnings(regrad_inference* session, char** warnings) {
  return produce(warnings, "warnings", [&] { return handOut(use(session).take_warnings()); });
}

regrad_error* regrad_inference_set_weights(regrad_inference* session,
                                           const regrad_named_tensor* weights, size_t count) {
  return guarded([&] { use(session).set_weights(BorrowedFeed(weights, count, "weights").feed()); });
}

regrad_error* regrad_predict(const regrad_model* model, const regrad_named_tensor* rows,
                             size_t array_count, const regrad_option* options, size_t option_count,
                             regrad_tensors** predictions, char** warnings) {
  return onData(rows, array_count, options, option_count, predictions, warnings,
                [&](const Data& data, Options rest, const RunOptions& run) {
                  return newTensors(
                      predict(*given(model, "model"), data, predictOptions(std::move(rest)), run));
                });
}

regrad_error* regrad_evaluate(const regrad_model* model, const regrad_named_tensor* rows,
                              size_t array_count, const regrad_option* options, size_t option_count,
                              regrad_tensors** metrics, char** warnings) {
  return onData(rows, array_count, options, option_count, metrics, warnings,
                [&](const Data& data, Options rest, const RunOptions& run) {
                  return newScalars(evaluate(*given(model, "model"), data,
                                             evaluateOptions(std::move(rest)), run));
                });
}

regrad_error* regrad_rank(int* rank) {
  return guarded([&] { *given(rank, "rank") = regrad::rank(); });
}

regrad_error* regrad_world_size(int* world_size) {
  return guarded([&] { *given(world_size, "world_size") = regrad::world_size(); });
}

regrad_error* regrad_training_create(const regrad_model* model, const regrad_option* options,
                                     size_t option_count, regrad_training** session) {
  return produce(session, "session", [&] {
    return new regrad_training(*given(model, "model"), trainingOptions({options, option_count}));
  });
}

void regrad_training_free(regrad_training* session) { delete session; }

regrad_error* regrad_training_step(regrad_training* session, const regrad_named_tensor* feed,
                                   size_t feed_count, double* loss, regrad_tensors** results) {
  return guarded([&] {
    if (results) *results = nullptr;
    const BorrowedFeed batch(feed, feed_count, "feed");
    Tensors tensors = results ? use(session).step(batch.feed()) : Tensors();
    const double value =
        results ? tensors.at("loss").item<double>() : use(session).step_loss(batch.feed());
    if (loss) *loss = value;
    if (results) *results = newTensors(std::move(tensors));
  });
}

regrad_error* regrad_training_gradients(regrad_training* session, const regrad_named_tensor* feed,
                                        size_t feed_count, regrad_tensors** gradients) {
  return produce(gradients, "gradients", [&] {
    return newTensors(use(session).gradients(BorrowedFeed(feed, feed_count, "feed").feed()));
  });
}

regrad_error* regrad_training_value_and_gradients(regrad_training* session,
                                                  const regrad_named_tensor* feed,
                                                  size_t feed_count, double* loss,
                                                  regrad_tensors** gradients) {
  return produce(gradients, "gradients", [&] {
    auto [value, tensors] =
        use(session).value_and_gradients(BorrowedFeed(feed, feed_count, "feed").feed());
    if (loss) *loss = value;
    return newTensors(std::move(tensors));
  });
}

regrad_error* regrad_training_gradients_into(regrad_training* session,
                                             const regrad_named_tensor* feed, size_t feed_count,
                                             double* loss, const regrad_named_tensor* buffers,
                                             size_t buffer_count) {
  return guarded([&] {
    const double value =
        use(session).gradients_into(BorrowedFeed(feed, feed_count, "feed").feed(),
                                    BorrowedBuffers(buffers, buffer_count).buffers());
    if (loss) *loss = value;
  });
}

regrad_error* regrad_training_apply_gradients(regrad_training* session,
                                              const regrad_named_tensor* gradients, size_t count) {
  return guarded(
      [&] { use(session).apply_gradients(BorrowedFeed(gradients, count, "gradients").feed()); });
}

regrad_error* regrad_training_run(regrad_training* session, const regrad_named_tensor* feed,
                                  size_t feed_count, regrad_tensors** outputs) {
  return produce(outputs, "outputs", [&] {
    return newTensors(use(session).run(BorrowedFeed(feed, feed_count, "feed").feed()));
  });
}

regrad_error* regrad_training_fit(regrad_training* session, const regrad_named_tensor* rows,
                                  size_t array_count, const regrad_option* options,
                                  size_t option_count, regrad_callback callback, void* context,
                                  regrad_tensors** history) {
  return guarded([&] {
    if (history) *history = nullptr;
    const BorrowedFeed arrays(rows, array_count, "rows");
    Options unread(options, option_count);
    const Data data = dataOf(arrays.feed(), unread);
    FitOptions settings = fitOptions(std::move(unread));
    if (callback) {
      settings.callback = [&](const Progress& now) {
        const regrad_progress progress{now.epoch, now.epochs, now.batch, now.batches, now.loss};
        return callback(&progress, context) != 0;
      };
    }
    const std::vector<Metrics> epochs = use(session).fit(data, settings);
    if (history) *history = newTensors(byMetric(epochs));
  });
}

regrad_error* regrad_training_evaluate(regrad_training* session, const regrad_named_tensor* rows,
                                       size_t array_count, const regrad_option* options,
                                       size_t option_count, regrad_tensors** metrics) {
  return produce(metrics, "metrics", [&] {
    const BorrowedFeed arrays(rows, array_count, "rows");
    Options unread(options, option_count);
    const Data data = dataOf(arrays.feed(), unread);
    return newScalars(use(session).evaluate(data, evaluateOptions(std::move(unread))));
  });
}

regrad_error* regrad_training_lr(const regrad_training* session, double* lr) {
  return guarded([&] { *given(lr, "lr") = use(session).lr(); });
}

regrad_error* regrad_training_set_lr(regrad_training* session, double lr) {
  return guarded([&] { use(session).set_lr(lr); });
}

regrad_error* regrad_training_weights(const regrad_training* session, regrad_tensors** weights) {
  return produce(weights, "weights", [&] { return newTensors(use(session).weights()); });
}

regrad_error* regrad_training_set_weights(regrad_training* session,
                                          const regrad_named_tensor* weights, size_t count) {
  return guarded([&] { use(session).set_weights(BorrowedFeed(weights, count, "weights").feed()); });
}

regrad_error* regrad_training_state(const regrad_training* session, regrad_tensors** state) {
  return produce(state, "state", [&] { return newTensors(use(session).state()); });
}

regrad_error* regrad_training_load_state(regrad_training* session, const regrad_named_tensor* state,
                                         size_t count) {
  return guarded([&] { use(session).load_state(BorrowedFeed(state, count, "state").feed()); });
}

regrad_error* regrad_training_model(const regrad_training* session, regrad_model** model) {
  return produce(model, "model", [&] { return new regrad_model{use(session).model()}; });
}

regrad_error* regrad_training_save(const regrad_training* session, const char* path) {
  return guarded([&] { use(session).save(given(path, "path")); });
}

regrad_error* regrad_training_save_checkpoint(const regrad_training* session, const char* path) {
  return guarded([&] { use(session).save_checkpoint(given(path, "path")); });
}

regrad_error* regrad_training_load_checkpoint(regrad_training* session, const char* path) {
  return guarded([&] { use(session).load_checkpoint(given(path, "path")); });
}

regrad_error* regrad_training_save_adapter(const regrad_training* session, const char* path) {
  return guarded([&] { use(session).save_adapter(given(path, "path")); });
}

regrad_error* regrad_training_load_adapter(regrad_training* session, const char* path) {
  return guarded([&] { use(session).load_adapter(given(path, "path")); });
}

regrad_error* regrad_training_take_warnings(regrad_training* session, char** warnings) {
  return produce(warnings, "warnings", [&] { return handOut(use(session).take_warnings()); });
}
