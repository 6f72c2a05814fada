#include "trainer/distributed/replicas.hpp"

#include <cmath>
#include <unordered_map>

#include "base/element.hpp"
#include "onnx/format/file.hpp"
#include "ops/ops.hpp"
#include "train/optimizers.hpp"

namespace regrad {
namespace {

constexpr const char* kTokens = "started";

/// The numbers of a step's ballot. Whether it reached each weight follows, and then the tally.
enum Field : size_t { kRows, kLoss, kFault, kSpoiled, kTrail, kReached };

std::vector<TensorView> keptForms(const Runtime& runtime, const std::vector<Variable>& weights) {
  std::vector<TensorView> forms;
  forms.reserve(weights.size());
  for (const Variable& weight : weights) forms.push_back(runtime.state.like(weight.key()));
  return forms;
}

/// A weight's gradient is whole once the backward pass has come to its first use.
std::vector<size_t> backwardOrder(const onnx::File& file, const std::vector<Variable>& weights) {
  std::unordered_map<std::string_view, int64_t> firstUse;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    for (const auto* names : {&node.inputs, &node.captures}) {
      for (const std::string& name : *names) firstUse.emplace(name, std::ssize(firstUse));
    }
  }
  const Ints all = sequence(0, std::ssize(weights));
  std::vector<size_t> order(all.begin(), all.end());
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return firstUse[weights[i].name]; });
  return order;
}

/// Whether every rank that ran its plan did so once, through the same sums.
bool isSound(const comm::Ballots& ballots) {
  std::optional<double> trail;
  for (const auto& [text, numbers] : ballots) {
    if (numbers[kRows] == 0) continue;
    if (numbers[kSpoiled] != 0 || trail.value_or(numbers[kTrail]) != numbers[kTrail]) return false;
    trail = numbers[kTrail];
  }
  return true;
}

}  // namespace

Replicas::Replicas(comm::World& world, Runtime& runtime, const TrainedModel& model,
                   OptimizerStep& optimizer, bool shards)
    : GradientSink(model.weights(), optimizer),
      world_(world),
      runtime_(runtime),
      statistics_(model.statistics()),
      reduction_(world, keptForms(runtime, weights_), backwardOrder(model.file(), weights_)),
      peers_(makePeers()),
      update_(runtime, gradientRules(weights_),
              [this](TraceContext& c) { return traceUpdate(c); }) {
  require(!shards || runtime.backend->memory() == nullptr,
          "shard_optimizer works on the CPU alone, not on a GPU");
  for (size_t i = 0; i < weights_.size(); ++i) {
    const bool isSharded = shards && optimizer.isElementwise(i);
    if (isSharded) sharded_.push_back(i);
    optimizer.addSlots(
        i, isSharded ? std::optional(reduction_.shardOf(i, world.rank())) : std::nullopt);
  }
  if (shards && sharded_.size() < weights_.size())
    runtime.warn(
        "LAMB, Muon and SparseAdam work on whole weights or rows, so their state is not sharded");
}

void Replicas::synchronize() {
  if (!std::exchange(isLinked_, true))
    gpuSums_ = GpuSums::link(world_, runtime_, keptForms(runtime_, weights_));
  const auto follow = [&](const std::string& key) {
    comm::broadcast(world_, comm::bufferOf(runtime_.state.at(key)));
  };
  for (const Variable& weight : weights_) {
    for (const std::string& slot : optimizer_.wholeSlots()) follow(weight.key(slot));
  }
  for (const Variable& statistic : statistics_) follow(statistic.key());
}

std::shared_ptr<const ops::Peers> Replicas::makePeers() {
  const auto peers = std::make_shared<ops::Peers>();
  peers->addUp = [this](const std::string& label, std::span<double> values) {
    if (!round_) return;
    round_->trail = 31 * round_->trail + static_cast<uint32_t>(std::hash<std::string>()(label));
    comm::addUp(world_, label, values);
  };
  peers->startSum = [this](int64_t slot, const void* term, ThreadPool& pool) {
    if (!round_ || !round_->reduces) return;
    round_->isSpoiled |= reduction_.has(slot);
    if (round_->isSpoiled) return;
    reduction_.add(slot, term, &pool);
  };
  peers->placeOnGpu = [this](int64_t slot) {
    return gpuSums_ ? const_cast<void*>(gpuSums_->tensor(slot).address()) : nullptr;
  };
  return peers;
}

Value Replicas::sum(const TraceContext& context, const std::string& label, Value x) const {
  return ops::allReduce(peers_, context.state(Runtime::kRandomKey), label, x);
}

std::vector<Values> Replicas::addStep(const TraceContext& context, const train::LossValues& loss,
                                      FunctionRef<Values(Value)> gradientsOf,
                                      Outputs& outputs) const {
  const Values gradients = gradientsOf(loss.loss);
  add(context, Purpose::step, optimizer_.marked(context, loss.loss, gradients), outputs);
  return {gradients};
}

Values Replicas::add(const TraceContext& context, Purpose purpose, Values gradients,
                     Outputs& outputs) const {
  const Value key = context.state(Runtime::kRandomKey);
  Values tokens;
  for (const Value g : gradients) {
    // What the user gives is a mean over each rank's own batch.
    const Value term = g && purpose == Purpose::apply ? g / world_.size() : g;
    tokens.push_back(ops::startAllReduce(peers_, key, std::ssize(tokens), term));
  }
  outputs.addInternal(kTokens, ops::concat(tokens, 0));
  return gradients;
}

comm::Ballots Replicas::runRound(std::optional<Purpose> purpose, FunctionRef<comm::Ballot()> work) {
  constexpr std::array kCalls = {"step", "step", "an update", "apply_gradients", "gradients"};
  const std::string call = kCalls.at(static_cast<size_t>(purpose.value_or(Purpose::flush)));
  const bool reduces = purpose && purpose != Purpose::accumulate && !gpuSums_;
  const auto end = [&] {
    round_.reset();
    if (reduces) reduction_.finish();
  };
  if (reduces) reduction_.begin(purpose == Purpose::read || sharded_.size() < weights_.size());
  round_ = Round{reduces};
  comm::Ballots ballots;
  try {
    ballots = comm::vote(world_, call, [&] {
      comm::Ballot ballot = work();
      if (reduces) reduction_.close();
      return ballot;
    });
  } catch (...) {
    end();
    throw;
  }
  end();
  return ballots;
}

void Replicas::abstain(Purpose purpose) {
  runRound(purpose, []() -> comm::Ballot { throw; });
}

// A function tries the trace that fitted last time first. After a round in which that cost a rank a
// second run, each has the right one at hand. Sums that steer a branch may take a few rounds more.
GradientRun Replicas::run(Purpose purpose, TracedFunction* function, const Feed& feed,
                          std::string_view loss) {
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds; ++round) {
    GradientRun own;
    reached_.assign(weights_.size(), false);
    const comm::Ballots ballots = runRound(purpose, [&] {
      own = GradientSink::run(purpose, function, feed, loss);
      if (const auto tokens = own.internal.extract(kTokens)) {
        const std::span<const bool> hasTerm = tokens.mapped().values<bool>();
        reached_.assign(hasTerm.begin(), hasTerm.end());
      }
      return comm::Ballot{std::string(loss), ballotOf(own)};
    });
    comm::requireAlike(ballots, "the ranks have chosen different losses, so name one with loss=");
    if (!isSound(ballots)) continue;
    if (gpuSums_ && purpose != Purpose::accumulate) gpuSums_->reduce(reached_);
    merge(ballots, own);
    return own;
  }
  fail(
      "the ranks take different ways through the model; with sync_batch_norm, all must run the "
      "same BatchNormalization nodes");
}

std::vector<double> Replicas::ballotOf(GradientRun& own) const {
  std::vector<double> numbers(kReached);
  numbers[kRows] = static_cast<double>(own.rows);
  if (own.besideLoss().contains("loss")) numbers[kLoss] = own.loss();
  numbers[kFault] = own.fault ? static_cast<double>(*own.fault) : HUGE_VAL;
  numbers[kSpoiled] = round_->isSpoiled ? 1 : 0;
  numbers[kTrail] = round_->trail;
  numbers.insert(numbers.end(), reached_.begin(), reached_.end());
  if (const auto tally = own.internal.find(kTally); tally != own.internal.end())
    std::ranges::copy(tally->second.values<double>(), std::back_inserter(numbers));
  return numbers;
}

void Replicas::merge(const comm::Ballots& ballots, GradientRun& run) {
  const std::vector<double> sums = comm::sumOf(ballots);
  require(sums[kRows] > 0, "the batch of every rank is empty");
  shareOfRows_ = static_cast<double>(run.rows) / sums[kRows];
  run.rows = std::llround(sums[kRows]);
  for (size_t i = 0; i < weights_.size(); ++i) reached_[i] = sums[kReached + i] > 0;

  double fault = HUGE_VAL;
  for (const comm::Ballot& ballot : ballots) fault = std::min(fault, ballot.numbers[kFault]);
  if (fault != HUGE_VAL) run.fault = std::llround(fault);

  Tensors& results = run.besideLoss();
  Tensor loss(results.contains("loss") ? results.at("loss").dtype() : weights_[0].keptType(), {});
  storeElement(loss.dtype(), loss.mutable_data(), 0, sums[kLoss]);
  results["loss"] = loss;
  const std::span tally = std::span(sums).subspan(kReached + weights_.size());
  if (!tally.empty()) run.internal[kTally] = Tensor::copy_of({tally.data(), {std::ssize(tally)}});
}

void Replicas::commit(GradientRun& run) {
  run.commit();
  if (run.purpose == Purpose::step || run.purpose == Purpose::accumulate) averageStatistics();
  if (run.purpose != Purpose::accumulate)
    std::ranges::copy(update(), std::back_inserter(run.plans));
}

Tensors Replicas::gradients(GradientRun& /*run*/) {
  Tensors sums;
  for (size_t i = 0; i < weights_.size(); ++i) {
    sums[weights_[i].name] =
        weights_[i].toFiled(gpuSums_ ? gpuSums_->download(i) : reduction_.sum(i));
  }
  return sums;
}

Outputs Replicas::traceUpdate(const TraceContext& context) const {
  Values gradients;
  for (const Variable& weight : weights_) {
    const auto given = context.feed.find(weight.name);
    gradients.push_back(given != context.feed.end() ? given->second : Value());
  }
  Outputs outputs;
  context.graph.within(makeOrigin("the optimizer"), [&] {
    Value squaredNorm;
    if (optimizer_.clips() && sharded_.size() == weights_.size()) {
      // No rank has all of the gradients. As a result, the sum comes before the vote.
      const Values own = optimizer_.shardsOf(gradients);
      squaredNorm = sum(context, "the norm", train::squaredNorm(context.graph, own));
      outputs.addInternal("norm", squaredNorm);
    }
    optimizer_.addUpdates(context, gradients, outputs, squaredNorm);
  });
  return outputs;
}

Plans Replicas::update() {
  Feed gradients;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (reached_[i])
      gradients[weights_[i].name] = gpuSums_ ? gpuSums_->tensor(i) : reduction_.sum(i);
  }
  Run run;
  const comm::Ballots ballots = runRound(std::nullopt, [&] {
    run = update_.run(gradients);
    return comm::Ballot{"", optimizer_.rates()};
  });
  optimizer_.setRates(ballots[0].numbers);
  run.commit();
  if (!sharded_.empty()) gatherWeights();
  return run.plans;
}

void Replicas::gatherWeights() {
  std::vector<std::pair<size_t, comm::Buffer>> tensors;
  for (const size_t i : sharded_) {
    for (const std::string& slot : optimizer_.wholeSlots()) {
      if (!reached_[i] && slot != OptimizerStep::kAverage) continue;  // which moves at every update
      tensors.emplace_back(i, comm::bufferOf(runtime_.state.at(weights_[i].key(slot))));
    }
  }
  reduction_.gatherShards(tensors);
}

// The mean is taken in float64, so a float32 statistic that no rank moved keeps its bits.
void Replicas::averageStatistics() {
  int64_t count = 0;
  for (const Variable& statistic : statistics_) count += product(statistic.shape);
  if (count == 0) return;
  Tensor means(DType::float64, {count});
  double* next = means.mutable_values<double>().data();
  for (const Variable& statistic : statistics_) {
    const Tensor& own = runtime_.state.at(statistic.key());
    for (int64_t i = 0; i < own.size(); ++i) *next++ = shareOfRows_ * elementOf<double>(own, i);
  }
  comm::allReduce(world_, means);
  next = means.mutable_values<double>().data();
  for (const Variable& statistic : statistics_) {
    Tensor& own = runtime_.state.at(statistic.key());
    for (int64_t i = 0; i < own.size(); ++i)
      storeElement(own.dtype(), own.mutable_data(), i, *next++);
  }
}

}  // namespace regrad
