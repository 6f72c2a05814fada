#include <chrono>

#include "session/batches.hpp"
#include "session/trainer.hpp"

// TrainingSession's loops over whole data sets.

namespace regrad {
namespace {

using namespace session;

/// The size at which the model fixes the first axis of its first input, if it does.
std::optional<int64_t> fixedBatch(const onnx::File& file) {
  const std::vector<TensorInfo> inputs = file.inputs();
  if (inputs.empty() || inputs[0].shape.empty()) return std::nullopt;
  const auto* size = std::get_if<int64_t>(inputs[0].shape.data());
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

/// Plans the first and the last batch, so that neither fails after an epoch of work.
void planAhead(Trainer& trainer, Program& program, Batches& batches) {
  const std::scoped_lock lock(trainer.engine.mutex);
  for (const int64_t batch : {int64_t{0}, batches.count() - 1}) {
    try {
      program.planFor(batches[batch]);
    } catch (const NodeError& error) {
      const std::optional<int64_t> fixed = fixedBatch(trainer.file);
      if (!fixed || *fixed == batches.rowsIn(batch)) throw;
      fail(
          "{}. This batch has {} rows, and the model was exported for {}: give it whole batches of "
          "that size, or export it with a dynamic batch axis",
          error.what(), batches.rowsIn(batch), *fixed);
    }
  }
}

void addTally(std::vector<double>& total, const Tensors& results) {
  const std::span<const double> tally = results.at(Trainer::kTally).values<double>();
  total.resize(tally.size());
  for (size_t i = 0; i < tally.size(); ++i) total[i] += tally[i];
}

Metrics metricsOf(Trainer& trainer, Batches& batches) {
  std::vector<double> tally;
  for (int64_t batch = 0; batch < batches.count(); ++batch) {
    const std::scoped_lock lock(trainer.engine.mutex);
    addTally(tally, trainer.evaluator.compute(batches[batch]));
  }
  return trainer.loss.summarize(tally);
}

}  // namespace

std::vector<Metrics> TrainingSession::fit(const Feed& data, const FitOptions& options) {
  require(options.epochs >= 0, "epochs must be at least 0, not {}", options.epochs);
  Trainer& trainer = *state_;
  Batches batches(data, options.batch_size);
  planAhead(trainer, trainer.fitter, batches);
  std::optional<Batches> validation;
  if (options.validation) {
    planAhead(trainer, trainer.evaluator,
              validation.emplace(*options.validation, options.batch_size));
  }

  const auto began = std::chrono::steady_clock::now();
  Progress progress{.epochs = options.epochs, .batches = batches.count()};
  const auto goesOn = [&] {
    progress.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    return !options.callback || options.callback(progress);
  };
  std::vector<Metrics> history;
  while (++progress.epoch <= options.epochs) {
    if (options.shuffle) batches.shuffle(trainer.shuffler);
    progress.metrics.reset();
    std::vector<double> tally;
    for (int64_t batch = 0; batch < batches.count(); ++batch) {
      {
        const std::scoped_lock lock(trainer.engine.mutex);
        addTally(tally, trainer.step(trainer.fitter, batches[batch]));
      }
      progress.batch = batch + 1;
      progress.rows += batches.rowsIn(batch);
      progress.loss = trainer.loss.summarize(tally).at("loss");
      if (!goesOn()) return history;
    }
    Metrics& metrics = history.emplace_back(trainer.loss.summarize(tally));
    if (validation) {
      for (const auto& [name, value] : metricsOf(trainer, *validation))
        metrics["val_" + name] = value;
    }
    progress.metrics = metrics;
    if (!goesOn()) break;
  }
  return history;
}

Metrics TrainingSession::evaluate(const Feed& data, std::optional<int64_t> batch_size) {
  constexpr int64_t kDefaultRows = 64;
  Batches batches(data, batch_size.value_or(fixedBatch(state_->file).value_or(kDefaultRows)));
  planAhead(*state_, state_->evaluator, batches);
  return metricsOf(*state_, batches);
}

}  // namespace regrad
