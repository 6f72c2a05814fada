#include "regrad/training.hpp"

#include "session/trainer.hpp"

namespace regrad {

TrainingSession::TrainingSession(const Model& model, const TrainingOptions& options)
    : state_(std::make_unique<State>(model, options)) {}
TrainingSession::TrainingSession(TrainingSession&&) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&&) noexcept = default;
TrainingSession::~TrainingSession() = default;

Tensors TrainingSession::step(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->step(state_->stepper, feed);
}

Tensors TrainingSession::gradients(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->differentiator.compute(feed);
}

Tensors TrainingSession::run(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->runner.compute(feed);
}

Tensors TrainingSession::weights() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->read(state_->weights);
}

void TrainingSession::set_weights(const Feed& weights) {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->setWeights(weights);
}

double TrainingSession::lr() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->lr();
}

void TrainingSession::set_lr(LearningRate rate) {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->checkedRate(rate);
  std::visit([&](auto& settings) { settings.lr = std::move(rate); }, state_->options.optimizer);
}

Model TrainingSession::model() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->tunedModel();
}

void TrainingSession::save(const std::filesystem::path& path) const { model().save(path); }

std::vector<TensorInfo> TrainingSession::get_inputs() const { return state_->file.inputs(); }
std::vector<TensorInfo> TrainingSession::get_outputs() const { return state_->file.outputs(); }

Report TrainingSession::report() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->engine.report();
}

std::vector<std::string> TrainingSession::take_warnings() {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->engine.takeWarnings();
}

}  // namespace regrad
