#include "fit/opened_data.hpp"

#include <fmt/format.h>

#include "base/interrupt.hpp"
#include "comm/votes.hpp"
#include "model/time_axis.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/lower/infer.hpp"
#include "regrad/data.hpp"
#include "trainer/distributed/agreement.hpp"

namespace regrad {
namespace {

/// The size at which the model fixes the first axis of its first input, if it does. A model
/// that is fixed at 1 takes any batch.
std::optional<int64_t> fixedBatch(const onnx::File& file) {
  const std::vector<TensorInfo> inputs = file.inputs();
  if (inputs.empty() || inputs[0].shape.empty()) return std::nullopt;
  const auto* size = std::get_if<int64_t>(inputs[0].shape.data());
  return size != nullptr && *size != 1 ? std::optional(*size) : std::nullopt;
}

/// What fits a file to the model, to the loss, and to the data that the session has seen.
DatasetOptions optionsFor(const TrainingJob& job) {
  const Trainer& trainer = job.trainer;
  const TrainedModel& model = trainer.state().model;
  const auto lock = trainer.lock();
  DatasetOptions options = dataset_options(model.source());
  if (!job.seenData.classes.empty()) options.classes = job.seenData.classes;
  options.table.columns = job.seenData.columns;
  options.images.threads = trainer.state().options.threads;
  const train::LossBuilder* loss = trainer.loss();
  if (loss == nullptr) return options;
  // Arrays that a feed may or may not hold come only where all are taken as they are stored.
  if (!loss->optionalTargets().empty()) options.inputs.clear();
  options.targets.clear();
  std::vector<std::string> known = model.file().tensorNames();
  for (const Loss::Term& term : loss->terms()) {
    std::visit(
        [&](const auto& given) {
          if constexpr (requires { given.ignore_index; }) options.ignore_index = given.ignore_index;
        },
        term.options);
    for (const std::string& name : Loss(term).targets()) {
      if (std::ranges::count(known, name) > 0) continue;
      known.push_back(name);
      options.targets.push_back(onnx::inferTensors(model.file(), {term.tensor})[0]);
      options.targets.back().name = name;
    }
  }
  return options;
}

/// Whether a step takes statistics over its batch, for which one row is too few.
bool normalisesBatches(const onnx::File& file) {
  bool found = false;
  onnx::forEachNode(file.graph(), [&](const onnx::NodeProto& node) {
    found |= node.is("BatchNormalization") && onnx::usesBatchStatistics(node);
  });
  return found;
}

/// Why the model's arrays cannot be cut or shuffled by rows; empty where they can.
std::string whyNotByRows(const onnx::File& file) {
  for (const TensorInfo& input : file.inputs()) {
    if (const std::optional<std::string> cause = whyFirstAxisIsNoBatch(file, input)) {
      return fmt::format(
          "the data would be cut or shuffled along its first axis, which for input '{}' is not its "
          "batch: {}; pass a list of ready batches, or export the model with the batch first",
          input.name, *cause);
    }
  }
  return "";
}

/// Tells the rows of one rank from those of another, by the first and the last batch.
std::string digestOfRows(Batches& batches) {
  std::string digest = std::to_string(batches.rows());
  for (const int64_t index : {int64_t{0}, batches.count() - 1}) {
    batches.begin({.first = index});
    for (const auto& [name, array] : *batches.next()) digest += name + digestOf(array);
  }
  return digest;
}

}  // namespace

OpenedData::OpenedData(TrainingJob& job, const Data& data, int64_t batchSize, Use use)
    : job_(job),
      trainer_(job.trainer),
      state_(trainer_.state()),
      leastRows_(use == Use::training && normalisesBatches(state_.model.file()) ? 2 : 1) {
  const comm::Ballots kinds = comm::vote(state_.world, "the opening of data", [&] {
    open(data, batchSize, use);
    const auto lock = trainer_.lock();
    return comm::Ballot{fmt::format(
        "{}\nthe classes [{}]\nthe columns [{}]",
        batches_->rows() > 0 ? fmt::format("rows and batch_size={}", batchSize) : "ready batches",
        fmt::join(job.seenData.classes, ", "), fmt::join(job.seenData.columns, ", "))};
  });
  comm::requireAlike(kinds, "the ranks' data does not go together");
  rows_ = batches_->rows();
  count_ = batches_->count();
  if (rows_ > 1) refusal_ = whyNotByRows(state_.model.file());
  require(refusal_.empty() || (count_ == 1 && state_.world.size() == 1), "{}", refusal_);
  if (state_.world.size() > 1) shareAmongRanks(opened_ ? *opened_ : data, batchSize);
}

void OpenedData::open(const Data& data, int64_t batchSize, Use use) {
  if (const auto* path = std::get_if<std::filesystem::path>(&data.source())) {
    DatasetOptions options = optionsFor(job_);
    options.table.encoding = data.encoding();
    options.images.held_out = use == Use::evaluation;
    opened_.emplace(open_dataset(*path, options));
  } else if (const auto* frame = std::get_if<DataFrame>(&data.source())) {
    opened_.emplace(open_dataset(*frame, optionsFor(job_)));
  }
  const Data& source = opened_ ? *opened_ : data;
  batches_ = batchesOf(source, batchSize, {.leastRows = leastRows_});
  if (const auto* dataset = std::get_if<std::shared_ptr<const Dataset>>(&source.source())) {
    const DatasetInfo info = (*dataset)->info();
    const auto lock = trainer_.lock();
    if (job_.seenData.classes.empty()) job_.seenData.classes = info.classes;
    if (job_.seenData.columns.empty()) job_.seenData.columns = info.columns;
    for (const std::filesystem::path& path : info.files) job_.dataFiles.insert(path);
    if (!opened_) return;  // whoever opened it has had its notes
    for (const std::string& note : info.notes) trainer_.warn(note);
  }
}

void OpenedData::shareAmongRanks(const Data& source, int64_t batchSize) {
  comm::World& world = state_.world;
  const Split split{
      world.rank(), world.size(),
      leastRows_ == 1 || state_.options.sync_batch_norm ? leastRows_ : leastRows_ * world.size()};
  if (rows_ > 0) {
    const comm::Ballots digests = comm::vote(world, "the opening of data", [&] {
      // A loss is chosen from a whole batch, since the parts might lead to different ones.
      batches_->begin({});
      const Feed& first = *batches_->next();
      auto lock = trainer_.lock();
      trainer_.chooseLoss(first);
      lock.unlock();
      constexpr int64_t kCompared = 16;
      return comm::Ballot{digestOfRows(*batchesOf(source, kCompared)),
                          {static_cast<double>(rows_)}};
    });
    if (std::ranges::count(digests, digests[0].text, &comm::Ballot::text) == world.size()) {
      batches_ = batchesOf(source, batchSize, split);
      count_ = batches_->count();
      isShared_ = true;
      return;
    }
    rows_ = std::llround(comm::sumOf(digests)[0]);
    count_ = 0;
    batches_ =
        batchesOf(source, std::max<int64_t>(split.size(batchSize), 1), {.leastRows = leastRows_});
  }
  const auto ownCount = [&] { return comm::Ballot{"", {static_cast<double>(batches_->count())}}; };
  for (const comm::Ballot& other : comm::vote(world, "the opening of data", ownCount))
    count_ = std::max<int64_t>(count_, std::llround(other.numbers[0]));
}

// A ballot's numbers are doubles, which hold sums of halves exactly.
uint64_t OpenedData::sumOverRanks(FunctionRef<uint64_t()> own) const {
  const std::vector<double> halves =
      comm::sumOf(comm::vote(state_.world, "the hashing of data", [&] {
        const uint64_t term = own();
        return comm::Ballot{
            "", {static_cast<double>(term >> 32), static_cast<double>(term & UINT32_MAX)}};
      }));
  return (static_cast<uint64_t>(halves[0]) << 32) + static_cast<uint64_t>(halves[1]);
}

uint64_t OpenedData::digest() const {
  return sumOverRanks(
      [&] { return isShared_ && state_.world.rank() > 0 ? 0 : batches_->digest(); });
}

uint64_t OpenedData::digestOf(const Feed& batch) const {
  return sumOverRanks([&] { return digestOfBatch(batch); });
}

void OpenedData::begin(Pass pass) const {
  require(refusal_.empty() || !pass.shuffle, "{}", refusal_);
  pass.mayBeShort = state_.world.size() > 1;
  comm::together(state_.world, "the start of a pass over data", [&] { batches_->begin(pass); });
}

const Feed* OpenedData::next() const {
  const Feed* own = nullptr;
  const comm::Ballots ballots = comm::vote(state_.world, "the reading of a batch", [&] {
    pollInterrupt();
    own = batches_->next();
    return comm::Ballot{"", {own != nullptr ? 1.0 : 0.0}};
  });
  return own == nullptr && comm::sumOf(ballots)[0] > 0 ? &none_ : own;
}

void OpenedData::planAhead(Trainer::Function function) const {
  if (rows_ == 0) return;
  comm::together(state_.world, "the opening of data", [&] {
    for (const int64_t index : {int64_t{0}, batches_->count() - 1}) {
      batches_->begin({.first = index});
      const Feed& batch = *batches_->next();
      if (!batch.empty()) planBatch(function, batch);
    }
  });
}

void OpenedData::planBatch(Trainer::Function function, const Feed& batch) const {
  const auto lock = trainer_.lock();
  try {
    trainer_.plan(function, batch);
  } catch (const NodeError& error) {
    const std::optional<int64_t> fixed = fixedBatch(state_.model.file());
    if (!fixed || *fixed == rowsOf(batch)) throw;
    fail(
        "{}. This batch has {} rows{}, and the model was exported for {}: give it whole batches "
        "of that size, or export it with a dynamic batch axis",
        error.what(), rowsOf(batch), state_.world.size() > 1 ? " on this rank" : "", *fixed);
  }
}

Metrics OpenedData::metrics() const {
  const std::vector<double> tally = comm::sumOf(comm::vote(state_.world, "evaluate", [&] {
    comm::Ballot own;
    batches_->begin({});
    while (const Feed* batch = batches_->next()) {
      pollInterrupt();
      if (state_.world.size() > 1 && isEmpty(*batch)) continue;
      const auto lock = trainer_.lock();
      addTally(own.numbers, trainer_.evaluate(*batch));
    }
    return own;
  }));
  require(!tally.empty(), "the data to evaluate gives no batches");
  return trainer_.summarize(tally);
}

void addTally(std::vector<double>& total, const Tensor& tally) {
  total.resize(tally.size());
  std::ranges::transform(total, tally.values<double>(), total.begin(), std::plus());
}

Metrics evaluateOn(TrainingJob& job, const Data& data, std::optional<int64_t> batchSize) {
  constexpr int64_t kDefaultRows = 64;
  const TrainingState& state = job.trainer.state();
  const int64_t forEachRank = fixedBatch(state.model.file()).value_or(kDefaultRows);
  const OpenedData batches(job, data, batchSize.value_or(forEachRank * state.world.size()),
                           OpenedData::Use::evaluation);
  batches.planAhead(Trainer::Function::evaluate);
  return batches.metrics();
}

}  // namespace regrad
