#include "fit/opened_data.hpp"

#include <fmt/format.h>

#include "base/interrupt.hpp"
#include "comm/votes.hpp"
#include "fit/confusion.hpp"
#include "fit/svg.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/weights.hpp"
#include "task/text/description.hpp"
#include "trainer/distributed/agreement.hpp"

namespace regrad {
namespace {

/// Whether a step takes statistics over its batch, for which one row is too few.
bool normalisesBatches(const onnx::File& file) {
  bool found = false;
  onnx::forEachNode(file.graph(), [&](const onnx::NodeProto& node) {
    found |= node.is("BatchNormalization") && onnx::usesBatchStatistics(node);
  });
  return found;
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

/// All ranks choose from the targets of all.
void settleLoss(Trainer& trainer, const ReadData& read) {
  const Task task = [&] {
    const auto lock = trainer.lock();
    return trainer.task();
  }();
  const TrainingState& state = trainer.state();
  std::optional<LossChoice> choice;
  const comm::Ballots findings = comm::vote(state.world, "the opening of data", [&] {
    if (task.lossIs == Task::LossIs::open)
      choice = surveyTargets(task, ModelAccess::file(state.model.given()), read);
    return comm::Ballot{"", choice ? choice->findings() : std::vector<double>()};
  });
  comm::together(state.world, "the opening of data", [&] {
    if (!choice) return;
    choice->addFindings(comm::sumOf(findings));
    const auto lock = trainer.lock();
    if (trainer.loss() == nullptr) trainer.settleLoss(*choice, true);
  });
}

/// Has the session train the model that the text needs, by a loss that suits it.
void prepareForText(Trainer& trainer, const DatasetInfo& info) {
  if (!info.preprocessing.text) return;
  std::shared_ptr<TrainingState> next;
  const auto lock = trainer.lock();
  comm::together(trainer.state().world, "the opening of data",
                 [&] { next = trainer.stateForText(info.preprocessing, info.classes); });
  const onnx::File& file = (next ? *next : trainer.state()).model.file();
  if (Task task = trainer.task();
      task.lossIs == Task::LossIs::settled &&
      (next || !suitsText(task.loss, info.preprocessing.text->task, file))) {
    task.lossIs = Task::LossIs::open;
    task.loss = {};
    trainer.setTask(std::move(task));
  }
  trainer.adopt(next);
}

}  // namespace

TaskGuard::TaskGuard(Trainer& trainer) : trainer_(trainer) {
  const auto lock = trainer.lock();
  before_ = trainer.task();
}

TaskGuard::~TaskGuard() {
  if (!before_) return;
  try {
    const auto lock = trainer_.lock();
    trainer_.setTask(std::move(*before_));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fork has made the session unusable
  }
}

std::shared_ptr<const ReadData> readFor(TrainingJob& job, const Data& data, DatasetOptions options,
                                        Use use) {
  Trainer& trainer = job.trainer;
  const TrainingState& state = trainer.state();
  std::shared_ptr<const ReadData> read;
  Task task;
  const comm::Ballots kinds = comm::vote(state.world, "the opening of data", [&] {
    auto lock = trainer.lock();
    task = trainer.task();
    lock.unlock();
    options.images.threads = state.options.threads;
    read = std::make_shared<ReadData>(
        readThrough(task, state.model.source(), data, std::move(options), use));
    lock.lock();
    if (use == Use::training) {
      task = trainer.task();
      task.learn(read->info);
      trainer.setTask(task);
    }
    job.dataFiles.insert(read->info.files.begin(), read->info.files.end());
    for (const std::string& note : read->info.notes) trainer.warn(note);
    return comm::Ballot{
        fmt::format("the classes [{}]\nthe columns [{}]",
                    fmt::join(task.classes.empty() ? read->info.classes : task.classes, ", "),
                    fmt::join(read->info.columns, ", "))};
  });
  comm::requireAlike(kinds, "the ranks' data does not go together");
  prepareForText(trainer, read->info);
  settleLoss(trainer, *read);
  return read;
}

OpenedData::OpenedData(Trainer& trainer, std::shared_ptr<const ReadData> read, int64_t batchSize,
                       Use use, Ints listed)
    : trainer_(trainer),
      state_(trainer_.state()),
      leastRows_(use == Use::training && normalisesBatches(state_.model.file()) ? 2 : 1),
      read_(std::move(read)),
      listed_(std::move(listed)) {
  const comm::Ballots kinds = comm::vote(state_.world, "the opening of data", [&] {
    batches_ = batchesOf(*read_, batchSize, {.leastRows = leastRows_}, listed_);
    return comm::Ballot{batches_->rows() > 0 ? fmt::format("rows and batch_size={}", batchSize)
                                             : "ready batches"};
  });
  comm::requireAlike(kinds, "the ranks' data does not go together");
  rows_ = batches_->rows();
  count_ = batches_->count();
  if (rows_ > 1) refusal_ = whyNotByRows(state_.model.file());
  require(refusal_.empty() || (count_ == 1 && state_.world.size() == 1 && listed_.empty()), "{}",
          refusal_);
  if (state_.world.size() > 1) shareAmongRanks(batchSize);
}

void OpenedData::shareAmongRanks(int64_t batchSize) {
  comm::World& world = state_.world;
  const Split split{
      world.rank(), world.size(),
      leastRows_ == 1 || state_.options.sync_batch_norm ? leastRows_ : leastRows_ * world.size()};
  if (rows_ > 0) {
    const comm::Ballots digests = comm::vote(world, "the opening of data", [&] {
      constexpr int64_t kCompared = 16;
      return comm::Ballot{digestOfRows(*batchesOf(*read_, kCompared, {}, listed_)),
                          {static_cast<double>(rows_)}};
    });
    if (std::ranges::count(digests, digests[0].text, &comm::Ballot::text) == world.size()) {
      batches_ = batchesOf(*read_, batchSize, split, listed_);
      count_ = batches_->count();
      isShared_ = true;
      return;
    }
    rows_ = std::llround(comm::sumOf(digests)[0]);
    count_ = 0;
    batches_ = batchesOf(*read_, std::max<int64_t>(split.size(batchSize), 1),
                         {.leastRows = leastRows_}, listed_);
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

Evaluation OpenedData::evaluate(const MetricRequest& request,
                                const std::function<void(const Progress&)>& callback) const {
  const Trainer::Function function = Trainer::evaluationFor(!request.isEmpty());
  Evaluation evaluation{request};
  PassProgress progress(callback, batches_->count());
  evaluation.tally = comm::sumOf(comm::vote(state_.world, "evaluate", [&] {
    batches_->begin(passToEvaluate(read_->info));
    while (const Feed* batch = batches_->next()) {
      pollInterrupt();
      if (state_.world.size() > 1 && isEmpty(*batch)) continue;
      auto lock = trainer_.lock();
      const Tensors results = trainer_.evaluate(function, *batch);
      evaluation.add(*trainer_.loss(), results);
      lock.unlock();
      progress.add(rowsOf(*batch));
    }
    return comm::Ballot{"", evaluation.tally};
  }));
  require(!evaluation.tally.empty(), "the data to evaluate gives no batches");
  require(trainer_.loss() != nullptr, "the session has no loss, and no data to choose one from");
  if (!request.isEmpty()) evaluation.sums = overRanks(state_.world, evaluation.sums);
  return evaluation;
}

Metrics evaluateOn(TrainingJob& job, const Data& data, const EvaluateOptions& options) {
  Trainer& trainer = job.trainer;
  const TrainingState& state = trainer.state();
  const MetricRequest request(options.metrics, options.plot.has_value());
  TaskGuard guard(trainer);
  const auto read = readFor(job, data, readingOptions(data, options.target, options.sample_weight),
                            Use::evaluation);
  comm::together(state.world, "evaluate", [&] {
    if (!options.plot || state.world.rank() > 0) return;
    const auto lock = trainer.lock();
    job.requireSpare("the plot", *options.plot);
    requireSvgWritable(*options.plot);
  });
  const int64_t forEachRank =
      fixedBatch(state.model.file()).value_or(rowsToEvaluate(state.model.given(), read->info));
  const OpenedData batches(trainer, read,
                           options.batch_size.value_or(forEachRank * state.world.size()),
                           Use::evaluation);
  batches.planAhead(Trainer::evaluationFor(!request.isEmpty()));
  guard.dismiss();
  const Evaluation evaluation = batches.evaluate(request, options.callback);
  const auto lock = trainer.lock();
  Metrics metrics = evaluation.metrics(*trainer.loss());
  if (options.plot) {
    const std::vector<std::string> classes = trainer.task().classes;
    comm::onFirstRank(state.world, "the plot", [&] {
      plotConfusion(evaluation.sums.confusion(), classes.empty() ? read->info.classes : classes,
                    *options.plot);
    });
  }
  return metrics;
}

}  // namespace regrad
