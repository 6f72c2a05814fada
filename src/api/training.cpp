#include "regrad/training.hpp"

#include "api/buffers.hpp"
#include "backends/backends.hpp"
#include "comm/cores.hpp"
#include "comm/votes.hpp"
#include "fit/opened_data.hpp"
#include "model/saving.hpp"
#include "regrad/data.hpp"
#include "task/stored_task.hpp"
#include "trainer/distributed/agreement.hpp"
#include "trainer/peft.hpp"

namespace regrad {

struct TrainingSession::State : TrainingJob {
  using TrainingJob::TrainingJob;
  const TrainingState& held() const { return trainer.state(); }
  const TrainedModel& model() const { return held().model; }
};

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
    return comm::Ballot{describeSetup(state_->held())};
  });
  comm::requireAlike(setups, "the ranks have a different model or different options");
  state_->trainer.followFirstRank();
  if (cores.leavesCoresIdle && !options.threads) {
    state_->trainer.warn(
        "mpirun has bound the ranks to less than half of this machine's cores; give it --bind-to "
        "none, or --map-by slot:PE=n for n cores a rank");
  }
}

TrainingSession::TrainingSession(TrainingSession&&) noexcept = default;
TrainingSession& TrainingSession::operator=(TrainingSession&&) noexcept = default;
TrainingSession::~TrainingSession() = default;

Tensors TrainingSession::step(const Feed& feed) {
  const auto lock = state_->trainer.lock();
  return state_->trainer.step(Trainer::Function::step, state_->trainer.readBatch(feed)).results;
}

double TrainingSession::step_loss(const Feed& feed) {
  Trainer& trainer = state_->trainer;
  const auto lock = trainer.lock();
  GradientRun run = trainer.step(Trainer::Function::step, trainer.readBatch(feed));
  const double loss = run.loss();
  trainer.recycle(Trainer::Function::step, std::move(run));
  return loss;
}

Tensors TrainingSession::gradients(const Feed& feed, const GradientOptions& options) {
  using enum Trainer::Function;
  Trainer& trainer = state_->trainer;
  const auto lock = trainer.lock();
  return trainer
      .gradients(options.per_sample ? sampleGradients : gradients, trainer.readBatch(feed))
      .results;
}

std::pair<double, Tensors> TrainingSession::value_and_gradients(const Feed& feed) {
  Trainer& trainer = state_->trainer;
  const auto lock = trainer.lock();
  GradientRun run = trainer.gradients(Trainer::Function::gradients, trainer.readBatch(feed));
  return {run.loss(), std::move(run.results)};
}

double TrainingSession::gradients_into(const Feed& feed, const Buffers& buffers) {
  Trainer& trainer = state_->trainer;
  const auto lock = trainer.lock();
  GradientRun run = trainer.gradients(Trainer::Function::gradients, trainer.readBatch(feed));
  for (const auto& [name, buffer] : buffers) {
    if (!run.results.contains(name)) state_->model().weightLike(name, buffer);  // throws
  }
  copyInto(buffers, run.results);
  const double loss = run.loss();
  trainer.recycle(Trainer::Function::gradients, std::move(run));
  return loss;
}

struct ForwardPass::State {
  std::shared_ptr<Trainer> trainer;  ///< shares the session, which the pass borrows from
  OpenPass pass;
};

ForwardPass TrainingSession::forward(const Feed& feed, const ForwardOptions& options) {
  const std::shared_ptr<Trainer> trainer(state_, &state_->trainer);
  const auto lock = trainer->lock();
  return ForwardPass(std::make_shared<const ForwardPass::State>(
      ForwardPass::State{trainer, trainer->forward(feed, options)}));
}

const Tensors& ForwardPass::outputs() const { return state_->pass.outputs; }
const Tensors& ForwardPass::statistics() const { return state_->pass.statistics; }

Tensors ForwardPass::backward(const Feed& gradients) const {
  const auto lock = state_->trainer->lock();
  return state_->trainer->backward(state_->pass, gradients);
}

void TrainingSession::apply_gradients(const Feed& gradients) {
  const auto lock = state_->trainer.lock();
  state_->trainer.applyGradients(gradients);
}

Tensors TrainingSession::run(const Feed& feed) {
  const auto lock = state_->trainer.lock();
  return state_->trainer.infer(feed);
}

std::map<std::string, std::vector<Tensor>> TrainingSession::steps(const Data& data,
                                                                  const StepsOptions& options) {
  return takeSteps(*state_, data, options);
}

std::vector<Metrics> TrainingSession::fit(const Data& data, const FitOptions& options) {
  return fitEpochs(*state_, data, options);
}

Metrics TrainingSession::evaluate(const Data& data, const EvaluateOptions& options) {
  return evaluateOn(*state_, data, options);
}

std::vector<TensorInfo> TrainingSession::weight_info() const {
  std::vector<TensorInfo> infos;
  for (const Variable& weight : state_->model().weights()) {
    infos.push_back({weight.name, weight.dtype, {weight.shape.begin(), weight.shape.end()}});
  }
  return infos;
}

Tensors TrainingSession::weights() const {
  const auto lock = state_->trainer.lock();
  return state_->trainer.read(state_->model().weights());
}

void TrainingSession::set_weights(const Feed& weights) {
  const auto lock = state_->trainer.lock();
  state_->trainer.setWeights(weights);
}

Tensors TrainingSession::state() const {
  const auto lock = state_->trainer.lock();
  Tensors tensors = state_->trainer.read(state_->model().weights());
  tensors.merge(state_->trainer.read(state_->model().statistics()));
  return tensors;
}

void TrainingSession::load_state(const Feed& state) {
  const auto lock = state_->trainer.lock();
  state_->trainer.setVariables(state);
}

Tensor TrainingSession::flatten(const Feed& tensors) const {
  const std::vector<Variable>& weights = state_->model().weights();
  for (const auto& [name, tensor] : tensors) state_->model().weightLike(name, tensor);
  const bool isDouble = std::ranges::count(weights, DType::float64, &Variable::dtype) > 0;
  Tensor flat(isDouble ? DType::float64 : DType::float32, {totalSizeOf(weights)});
  auto* next = static_cast<std::byte*>(flat.mutable_data());
  for (const Variable& weight : weights) {
    require(tensors.contains(weight.name), "flatten needs a tensor for '{}'", weight.name);
    const Tensor part = convert(tensors.at(weight.name), flat.dtype());
    next = std::copy_n(static_cast<const std::byte*>(part.data()), part.nbytes(), next);
  }
  return flat;
}

Tensors TrainingSession::unflatten(const TensorView& flat) const {
  const std::vector<Variable>& weights = state_->model().weights();
  const Ints shape = {totalSizeOf(weights)};
  if (!isFloat(flat.dtype()) || flat.shape() != shape) {
    fail("the trained weights make a floating vector of shape {}, but {}{} is given",
         toString(shape), dtype_name(flat.dtype()), toString(flat.shape()));
  }
  Tensors tensors;
  const auto* next = static_cast<const std::byte*>(flat.data());
  for (const Variable& weight : weights) {
    const TensorView part(flat.dtype(), next, weight.shape);
    tensors[weight.name] = convert(part, weight.keptType());
    next += part.nbytes();
  }
  return tensors;
}

double TrainingSession::lr() const {
  const auto lock = state_->trainer.lock();
  return state_->held().optimizer.lr();
}

void TrainingSession::set_lr(LearningRate rate) {
  const auto lock = state_->trainer.lock();
  state_->trainer.setLr(std::move(rate));
}

double TrainingSession::loss_scale() const {
  const auto lock = state_->trainer.lock();
  return state_->held().lossScale.get();
}

int64_t TrainingSession::overflows() const {
  const auto lock = state_->trainer.lock();
  return state_->held().lossScale.overflows();
}

Model TrainingSession::model(const SaveOptions& options) const {
  const auto lock = state_->trainer.lock();
  Tensors tensors = state_->trainer.read(state_->model().weights(), state_->held().inferenceSlot());
  tensors.merge(state_->trainer.read(state_->model().statistics()));
  std::vector<std::string> unmerged;
  Model tuned = state_->held().mapped.guard(
      [&] { return state_->model().tuned(std::move(tensors), options.requantize, unmerged); });
  if (options.requantize && !unmerged.empty()) {
    state_->trainer.warn(
        fmt::format("adapters stay beside {}: only the codes of a MatMulNBits are quantised again, "
                    "and only where nothing else reads them",
                    quotedList(unmerged, 3)));
  }
  if (!options.part.empty()) return tuned.part(options.part);
  const Task task = state_->trainer.task();
  return task.isKept ? withTask(tuned, task) : tuned;
}

void TrainingSession::save(const std::filesystem::path& path, const SaveOptions& options) const {
  comm::onFirstRank(state_->held().world, subjectOf(path), [&] {
    auto lock = state_->trainer.lock();
    const detail::FileUses uses = state_->files();
    const RunRecord& run = state_->record;
    if (state_->held().options.lora && !run.isOver && run.hasCheckpoint &&
        detail::FileUses(uses).saves("the model", path, state_->model().source())) {
      fail(
          "cannot write '{}': the run was cut short, and its checkpoint needs that model without "
          "the adapters; finish the run, or choose another name, or give the run up with "
          "model().save",
          path.string());
    }
    lock.unlock();
    const Model tuned = model(options);
    detail::FileUses own;
    own.reads(tuned);
    require(options.part.empty() || own.saves("", path, tuned) ||
                !detail::FileUses(uses).saves("", path, tuned),
            "cannot write the part '{}' to '{}': another part came from that file", options.part,
            path.string());
    const std::vector<std::string> notes = saveModel(tuned, path, uses);
    lock.lock();
    for (const std::string& note : notes) state_->trainer.warn(note);
  });
}

void TrainingSession::save_checkpoint(const std::filesystem::path& path) const {
  const auto lock = state_->trainer.lock();
  state_->requireSpare("the checkpoint", path);
  state_->saveCheckpoint(path);
}

void TrainingSession::load_checkpoint(const std::filesystem::path& path) {
  const auto lock = state_->trainer.lock();
  state_->restore(state_->readCheckpoint(path));
}

namespace {

bool isPeft(const std::filesystem::path& path, const std::string& format) {
  require(format.empty() || format == "regrad" || format == "peft",
          "the format of an adapter must be 'regrad' or 'peft', not '{}'", format);
  std::error_code ignored;
  return format.empty() ? std::filesystem::is_directory(path, ignored) ||
                              (!path.empty() && !path.has_filename())
                        : format == "peft";
}

}  // namespace

void TrainingSession::check_adapter(const std::filesystem::path& path,
                                    const std::string& format) const {
  const auto lock = state_->trainer.lock();
  require(state_->held().options.lora.has_value(),
          "the session has no adapters; make it with lora=");
  if (!isPeft(path, format)) return state_->requireSpare("the adapters", path);
  for (const char* name : {kPeftConfig, kPeftTensors})
    state_->requireSpare("the adapters", path / name);
  peftFilesOf(state_->held());
}

void TrainingSession::save_adapter(const std::filesystem::path& path,
                                   const std::string& format) const {
  check_adapter(path, format);
  const auto lock = state_->trainer.lock();
  if (!isPeft(path, format)) return saveAdapter(state_->held(), state_->trainer.task(), path);
  comm::onFirstRank(state_->held().world, subjectOf(path / kPeftConfig),
                    [&] { peftFilesOf(state_->held()).write(path); });
}

void TrainingSession::load_adapter(const std::filesystem::path& path) {
  const auto lock = state_->trainer.lock();
  if (!isPeft(path, "")) return state_->trainer.restoreAdapter(state_->readAdapter(path));
  std::vector<std::string> warnings;
  state_->trainer.restoreAdapter(readPeft(state_->held(), path, warnings));
  state_->trainer.followFirstRank();
  for (const std::string& warning : warnings) state_->trainer.warn(warning);
}

std::vector<TensorInfo> TrainingSession::get_inputs() const {
  return state_->model().file().inputs();
}
std::vector<TensorInfo> TrainingSession::get_outputs() const {
  return state_->model().file().outputs();
}

Report TrainingSession::report() const {
  const auto lock = state_->trainer.lock();
  return state_->trainer.report();
}

std::vector<std::string> TrainingSession::take_warnings() {
  const auto lock = state_->trainer.lock();
  std::vector<std::string> warnings = state_->trainer.takeWarnings();
  if (state_->held().world.rank() > 0) warnings.clear();
  return warnings;
}

}  // namespace regrad
