#include "regrad/training.hpp"

#include <fmt/format.h>

#include "backends/backends.hpp"
#include "comm/cores.hpp"
#include "regrad/data.hpp"
#include "session/agreement.hpp"
#include "session/trainer.hpp"

namespace regrad {

using session::Variable;

int rank() { return comm::launchedSize() > 1 ? comm::World::joined().rank() : 0; }
int world_size() { return comm::launchedSize() > 1 ? comm::World::joined().size() : 1; }

TrainingSession::TrainingSession(const Model& model, const TrainingOptions& options) {
  comm::World& world = options.distributed ? comm::World::joined() : comm::World::alone();
  if (world.size() == 1) {
    state_ = std::make_unique<State>(model, options, world);
    return;
  }
  const comm::CoreShare cores = comm::shareOfCores(world);
  TrainingOptions own = options;
  own.threads = options.threads.value_or(cores.threads);
  const comm::Ballots setups = comm::vote(world, "a new TrainingSession", [&] {
    own.device = backends::deviceForRank(options.device, cores.placeOnHost);
    state_ = std::make_unique<State>(model, own, world);
    return comm::Ballot{session::describeSetup(*state_)};
  });
  comm::requireAlike(setups, "the ranks have a different model or different options");
  state_->replicas->linkGpus();
  state_->followFirstRank();
  if (cores.leavesCoresIdle && !options.threads) {
    state_->engine.warn(
        "mpirun has bound the ranks to less than half of this machine's cores; give it --bind-to "
        "none, or --map-by slot:PE=n for n cores a rank");
  }
}

TrainingSession::TrainingSession(TrainingSession&&) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&&) noexcept = default;
TrainingSession::~TrainingSession() = default;

Tensors TrainingSession::step(const Feed& feed) {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->step(&State::Programs::stepper, feed).results;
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

int64_t TrainingSession::overflows() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->lossScale.overflows();
}

Model TrainingSession::model() const {
  const std::scoped_lock lock(state_->engine.mutex);
  Tensors tensors = state_->read(state_->weights, state_->inferenceSlot());
  tensors.merge(state_->read(state_->statistics));
  Model tuned =
      state_->provenance.mapped().guard([&] { return state_->model.tuned(std::move(tensors)); });
  const std::vector<std::string>& classes = state_->seenData.classes;
  if (classes.empty()) return tuned;
  return tuned.with_metadata({{"classes", fmt::format("{}", fmt::join(classes, "\n"))}});
}

std::vector<TensorInfo> TrainingSession::get_inputs() const { return state_->file.inputs(); }
std::vector<TensorInfo> TrainingSession::get_outputs() const { return state_->file.outputs(); }

Report TrainingSession::report() const {
  const std::scoped_lock lock(state_->engine.mutex);
  return state_->engine.report();
}

std::vector<std::string> TrainingSession::take_warnings() {
  const std::scoped_lock lock(state_->engine.mutex);
  std::vector<std::string> warnings = state_->engine.takeWarnings();
  if (state_->world.rank() > 0) warnings.clear();
  return warnings;
}

}  // namespace regrad
