#include "regrad/training.hpp"

#include <fmt/format.h>

#include "regrad/data.hpp"
#include "session/trainer.hpp"

namespace regrad {

using session::Variable;

TrainingSession::TrainingSession(const Model& model, const TrainingOptions& options)
    : state_(std::make_unique<State>(model, options)) {}
TrainingSession::TrainingSession(TrainingSession&&) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&&) noexcept = default;
TrainingSession::~TrainingSession() = default;

Tensors TrainingSession::step(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->step(state_->programsFor(feed).stepper, feed);
}

Tensors TrainingSession::gradients(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->gradients(feed);
}

void TrainingSession::apply_gradients(const Feed& gradients) {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->applyGradients(gradients);
}

Tensors TrainingSession::run(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->run(feed);
}

std::vector<TensorInfo> TrainingSession::weight_info() const {
  std::vector<TensorInfo> infos;
  for (const Variable& weight : state_->weights) {
    infos.push_back({weight.name, weight.dtype, {weight.shape.begin(), weight.shape.end()}});
  }
  return infos;
}

Tensors TrainingSession::weights() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->read(state_->weights);
}

void TrainingSession::set_weights(const Feed& weights) {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->setWeights(weights);
}

namespace {

int64_t totalSize(const std::vector<Variable>& weights) {
  int64_t size = 0;
  for (const Variable& weight : weights) size += product(weight.shape);
  return size;
}

}  // namespace

Tensor TrainingSession::flatten(const Feed& tensors) const {
  const std::vector<Variable>& weights = state_->weights;
  for (const auto& [name, tensor] : tensors) state_->weightLike(name, tensor);
  const bool isDouble = std::ranges::count(weights, DType::float64, &Variable::dtype) > 0;
  Tensor flat(isDouble ? DType::float64 : DType::float32, {totalSize(weights)});
  auto* next = static_cast<std::byte*>(flat.mutable_data());
  for (const Variable& weight : weights) {
    require(tensors.contains(weight.name), "flatten needs a tensor for '{}'", weight.name);
    const Tensor part = convert(tensors.at(weight.name), flat.dtype());
    next = std::copy_n(static_cast<const std::byte*>(part.data()), part.nbytes(), next);
  }
  return flat;
}

Tensors TrainingSession::unflatten(const TensorView& flat) const {
  const Ints shape = {totalSize(state_->weights)};
  if (!isFloat(flat.dtype()) || flat.shape() != shape) {
    fail("the trained weights make a floating vector of shape {}, but {}{} is given",
         toString(shape), dtype_name(flat.dtype()), toString(flat.shape()));
  }
  Tensors tensors;
  const auto* next = static_cast<const std::byte*>(flat.data());
  for (const Variable& weight : state_->weights) {
    const TensorView part(flat.dtype(), next, weight.shape);
    tensors[weight.name] = convert(part, weight.keptType());
    next += part.nbytes();
  }
  return tensors;
}

double TrainingSession::lr() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->updater.lr();
}

void TrainingSession::set_lr(LearningRate rate) {
  const std::scoped_lock lock(state_->engine.mutex);
  state_->updater.setLr(std::move(rate));
}

double TrainingSession::loss_scale() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->lossScale.get();
}

Model TrainingSession::model() const {
  const std::scoped_lock lock(state_->engine.mutex);
  Tensors tensors = state_->read(state_->weights, state_->inferenceSlot());
  tensors.merge(state_->read(state_->statistics));
  Model tuned = state_->model.tuned(std::move(tensors));
  const std::vector<std::string>& classes = state_->seenData.classes;
  if (classes.empty()) return tuned;
  return tuned.with_metadata({{"classes", fmt::format("{}", fmt::join(classes, "\n"))}});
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
