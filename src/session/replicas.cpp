#include "session/replicas.hpp"

#include <cmath>
#include <unordered_map>

#include "base/element.hpp"
#include "onnx/file.hpp"
#include "ops/ops.hpp"
#include "train/optimizers.hpp"

namespace regrad::session {
namespace {

constexpr const char* kTokens = "state:started";
constexpr const char* kSummed = "summed";

/// The numbers of a step's ballot. Whether it reached each weight follows, and then the tally.
enum Field : size_t { kRows, kLoss, kFault, kSpoiled, kTrail, kReached };

std::vector<TensorView> keptForms(const Engine& engine, const std::vector<Variable>& weights) {
  std::vector<TensorView> forms;
  forms.reserve(weights.size());
  for (const Variable& weight : weights) forms.push_back(engine.state.like(weight.key()));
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

Replicas::Replicas(comm::World& world, Engine& engine, const onnx::File& file,
                   const std::vector<Variable>& weights, Updater& updater, bool shards)
    : world_(world),
      engine_(engine),
      weights_(weights),
      updater_(updater),
      reduction_(world, keptForms(engine, weights), backwardOrder(file, weights)),
      peers_(makePeers()),
      update_(engine, updateRules(), [this](BuildContext& c) { return buildUpdate(c); }) {
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool isSharded = shards && updater.isElementwise(i);
    if (isSharded) sharded_.push_back(i);
    updater.addSlots(i,
                     isSharded ? std::optional(reduction_.shardOf(i, world.rank())) : std::nullopt);
  }
  if (shards && sharded_.size() < weights.size())
    engine.warn("LAMB and Muon work on whole weights, so their state is not sharded");
}

void Replicas::linkGpus() {
  gpuSums_ = GpuSums::link(world_, engine_, keptForms(engine_, weights_));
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

Value Replicas::sum(const BuildContext& context, const std::string& label, Value x) const {
  return ops::allReduce(peers_, context.state(Engine::kRandomKey), label, x);
}

void Replicas::addReduction(const BuildContext& context, const Values& gradients,
                            Recipe& recipe) const {
  const Value key = context.state(Engine::kRandomKey);
  Values tokens;
  for (const Value g : gradients)
    tokens.push_back(ops::startAllReduce(peers_, key, std::ssize(tokens), g));
  recipe.add(kTokens, ops::concat(tokens, 0));
}

comm::Ballots Replicas::runRound(const std::string& call, Sums sums,
                                 FunctionRef<comm::Ballot()> work) {
  const bool reduces = sums != Sums::none && !gpuSums_;
  const auto end = [&] {
    round_.reset();
    if (reduces) reduction_.finish();
  };
  if (reduces) reduction_.begin(sums == Sums::toRead || sharded_.size() < weights_.size());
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

// A program tries the trace that fitted last time first. After a round in which that cost a rank a
// second run, each has the right one at hand. Sums that steer a branch may take a few rounds more.
Outcome Replicas::join(const std::string& call, Sums sums, FunctionRef<Outcome()> compute) {
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds; ++round) {
    Outcome outcome;
    reached_.assign(weights_.size(), false);
    const comm::Ballots ballots = runRound(call, sums, [&] {
      outcome = compute();
      if (const auto tokens = outcome.results.extract(kTokens)) {
        const std::span<const bool> hasTerm = tokens.mapped().values<bool>();
        reached_.assign(hasTerm.begin(), hasTerm.end());
      }
      return ballotOf(outcome);
    });
    comm::requireAlike(ballots, "the ranks have chosen different losses, so name one with loss=");
    if (!isSound(ballots)) continue;
    if (gpuSums_ && sums != Sums::none) gpuSums_->reduce(reached_);
    merge(ballots, outcome);
    return outcome;
  }
  fail(
      "the ranks take different ways through the model; with sync_batch_norm, all must run the "
      "same BatchNormalization nodes");
}

comm::Ballot Replicas::ballotOf(const Outcome& own) const {
  std::vector<double> numbers(kReached);
  numbers[kRows] = static_cast<double>(own.rows);
  if (own.results.contains("loss")) numbers[kLoss] = own.results.at("loss").item<double>();
  numbers[kFault] = own.fault ? static_cast<double>(*own.fault) : HUGE_VAL;
  numbers[kSpoiled] = round_->isSpoiled ? 1 : 0;
  numbers[kTrail] = round_->trail;
  numbers.insert(numbers.end(), reached_.begin(), reached_.end());
  if (const auto tally = own.results.find(Outcome::kTally); tally != own.results.end())
    std::ranges::copy(tally->second.values<double>(), std::back_inserter(numbers));
  return {own.loss, numbers};
}

void Replicas::merge(const comm::Ballots& ballots, Outcome& outcome) {
  const std::vector<double> sums = comm::sumOf(ballots);
  require(sums[kRows] > 0, "the batch of every rank is empty");
  if (outcome.rows == 0) engine_.lastPlans.clear();
  shareOfRows_ = static_cast<double>(outcome.rows) / sums[kRows];
  outcome.rows = std::llround(sums[kRows]);
  for (size_t i = 0; i < weights_.size(); ++i) reached_[i] = sums[kReached + i] > 0;

  double fault = HUGE_VAL;
  for (const comm::Ballot& ballot : ballots) fault = std::min(fault, ballot.numbers[kFault]);
  if (fault != HUGE_VAL) outcome.fault = std::llround(fault);

  Tensors& results = outcome.results;
  Tensor loss(results.contains("loss") ? results.at("loss").dtype() : weights_[0].keptType(), {});
  storeElement(loss.dtype(), loss.mutable_data(), 0, sums[kLoss]);
  results["loss"] = loss;
  const std::span tally = std::span(sums).subspan(kReached + weights_.size());
  if (!tally.empty())
    results[Outcome::kTally] = Tensor::copy_of({tally.data(), {std::ssize(tally)}});
}

FeedRules Replicas::updateRules() const {
  FeedRules rules;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Tensor& sum = reduction_.sum(i);
    rules.optional.push_back(
        {weights_[i].key(kSummed), sum.dtype(), {sum.shape().begin(), sum.shape().end()}});
  }
  return rules;
}

Recipe Replicas::buildUpdate(const BuildContext& context) const {
  Values gradients;
  for (const Variable& weight : weights_) {
    const auto given = context.feed.find(weight.key(kSummed));
    gradients.push_back(given != context.feed.end() ? given->second : Value());
  }
  Recipe recipe;
  context.graph.within(makeOrigin("the optimizer"), [&] {
    Value squaredNorm;
    if (updater_.clips() && sharded_.size() == weights_.size()) {
      // No rank has all of the gradients. As a result, the sum comes before the vote.
      const Values own = updater_.shardsOf(gradients);
      squaredNorm = sum(context, "the norm", train::squaredNorm(context.graph, own));
      recipe.add("norm", squaredNorm);
    }
    updater_.addUpdates(context, gradients, recipe, squaredNorm);
  });
  return recipe;
}

void Replicas::update() {
  Feed gradients;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (reached_[i])
      gradients[weights_[i].key(kSummed)] = gpuSums_ ? gpuSums_->tensor(i) : reduction_.sum(i);
  }
  const auto stepPlans = engine_.lastPlans;
  const comm::Ballots ballots = runRound("an update", Sums::none, [&] {
    update_.compute(gradients);
    return comm::Ballot{"", updater_.rates()};
  });
  updater_.setRates(ballots[0].numbers);
  engine_.update();
  engine_.lastPlans.insert(engine_.lastPlans.begin(), stepPlans.begin(), stepPlans.end());
  if (!sharded_.empty()) gatherWeights();
}

void Replicas::gatherWeights() {
  std::vector<std::pair<size_t, comm::Buffer>> tensors;
  for (const size_t i : sharded_) {
    for (const std::string& slot : updater_.wholeSlots()) {
      if (!reached_[i] && slot != Updater::kAverage) continue;  // which moves at every update
      tensors.emplace_back(i, comm::bufferOf(engine_.state.at(weights_[i].key(slot))));
    }
  }
  reduction_.gatherShards(tensors);
}

// The mean is taken in float64, so a float32 statistic that no rank moved keeps its bits.
void Replicas::average(const std::vector<Variable>& statistics) {
  int64_t count = 0;
  for (const Variable& statistic : statistics) count += product(statistic.shape);
  if (count == 0) return;
  Tensor means(DType::float64, {count});
  double* next = means.mutable_values<double>().data();
  for (const Variable& statistic : statistics) {
    const Tensor& own = engine_.state.at(statistic.key());
    for (int64_t i = 0; i < own.size(); ++i) *next++ = shareOfRows_ * elementOf<double>(own, i);
  }
  comm::allReduce(world_, means);
  next = means.mutable_values<double>().data();
  for (const Variable& statistic : statistics) {
    Tensor& own = engine_.state.at(statistic.key());
    for (int64_t i = 0; i < own.size(); ++i)
      storeElement(own.dtype(), own.mutable_data(), i, *next++);
  }
}

}  // namespace regrad::session
