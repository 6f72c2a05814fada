#include <chrono>

#include "comm/votes.hpp"
#include "fit/curves.hpp"
#include "fit/data_marks.hpp"
#include "fit/fit_options.hpp"
#include "fit/log.hpp"
#include "fit/svg.hpp"
#include "trainer/lbfgs_sink.hpp"

namespace regrad {
namespace {

constexpr int64_t kDefaultBatchSize = 32;

bool isDue(std::optional<int64_t> every, int64_t step) { return every && step % *every == 0; }

/// One call of `fit`. The trainer's record always tells of the steps that were committed, so that a
/// checkpoint may be taken between any two.
class Fit {
 public:
  Fit(TrainingJob& job, const Data& data, const FitOptions& options)
      : job_(job),
        trainer_(job.trainer),
        world_(trainer_.state().world),
        record_(job.record),
        options_(options),
        metrics_(metricsOf(options)),
        function_(metrics_.isEmpty() ? Trainer::Function::fit : Trainer::Function::fitWithMetrics),
        guard_(trainer_) {
    std::optional<std::pair<Checkpoint, RunRecord>> checkpoint = readCheckpoint();
    open(data, checkpoint ? checkpoint->first.seed : trainer_.state().seed);
    progress_ = {.epochs = epochs_, .batches = batches_->count()};
    checkFiles();
    batches_->planAhead(function_);
    if (validation_) validation_->planAhead(Trainer::evaluationFor(!metrics_.isEmpty()));
    comm::together(world_, "fit", [&] {
      if (const Lock lock = locked(); trainer_.loss() != nullptr) metrics_.requireSuits(compared());
      if (options.plot && world_.rank() == 0) requireSvgWritable(*options.plot);
      if (options.log && world_.rank() == 0) log_.emplace(*options.log);
    });
    takeUpRun(std::move(checkpoint));
    if (textRate_) suggestDecay(*textRate_);
  }

  std::vector<Metrics> run() {
    try {
      while (!record_.isOver && epoch()) {
      }
    } catch (...) {
      writeFiles(locked());
      throw;
    }
    const auto lock = locked();
    writeFiles(lock);
    if (record_.isOver && keepsBest()) trainer_.restore(record_.best);
    return record_.history;
  }

 private:
  using Lock = std::unique_lock<SessionMutex>;
  Lock locked() const { return trainer_.lock(); }

  bool keepsBest() const { return options_.patience || !options_.monitor.empty(); }
  train::Compared compared() const {
    return trainer_.loss() != nullptr ? train::comparedBy(trainer_.loss()->loss())
                                      : train::Compared::nothing;
  }

  /// The one to resume, whose task the data is then read through.
  std::optional<std::pair<Checkpoint, RunRecord>> readCheckpoint() {
    const comm::Ballots found = comm::vote(world_, "fit", [&] {
      const bool loads =
          options_.resume && options_.checkpoint && std::filesystem::exists(*options_.checkpoint);
      return comm::Ballot{loads ? "a checkpoint to resume" : "no checkpoint"};
    });
    comm::requireAlike(found, "every rank must be able to read the checkpoint");
    if (found[0].text == "no checkpoint") return std::nullopt;
    const Lock lock = locked();
    std::pair<Checkpoint, RunRecord> stored = job_.readCheckpoint(*options_.checkpoint);
    if (const std::optional<Task> own = std::exchange(stored.first.task, std::nullopt)) {
      Task task = trainer_.task();
      task.resume(*own);
      trainer_.setTask(std::move(task));
    }
    return stored;
  }

  void open(const Data& data, uint64_t seed) {
    std::shared_ptr<const ReadData> read = readFor(
        job_, data, readingOptions(data, options_.target, options_.sample_weight), Use::training);
    std::array<Ints, 2> parts;
    const std::optional<double> share = shareOf(options_);
    comm::together(world_, "the opening of data", [&] {
      if (share) parts = holdOut(batchesOf(*read, 1)->rows(), *share, seed);
    });
    chooseSizes(*read, std::ssize(parts[0]));
    batches_.emplace(trainer_, read, size_, Use::training, std::move(parts[0]));
    if (!options_.validation) return;
    if (!share) {
      read = readFor(job_, *options_.validation,
                     validationOptions(*options_.validation, read->info), Use::evaluation);
    }
    validation_.emplace(trainer_, read, size_, Use::evaluation, std::move(parts[1]));
  }

  /// `listed` is the number of rows that are not held out, or 0 if none are.
  void chooseSizes(const ReadData& read, int64_t listed) {
    TextDefaults defaults{.batch_size = kDefaultBatchSize, .epochs = 1};
    if (read.info.preprocessing.text) {
      const Lock lock = locked();
      const TrainingState& state = trainer_.state();
      defaults = detail::text_defaults(state.model.given(), read.info,
                                       listed > 0 ? listed : batchesOf(read, 1)->rows(),
                                       state.options.lora.has_value(), options_.batch_size);
      textRate_ = defaults.lr;
    } else if (lbfgsOf(trainer_.state().options) != nullptr) {
      defaults.batch_size = std::max<int64_t>(batchesOf(read, 1)->rows(), 1);
    }
    epochs_ = options_.epochs.value_or(defaults.epochs);
    size_ = options_.batch_size.value_or(defaults.batch_size);
  }

  /// From `rate` to 0 over this run. Later steps have `rate` again.
  void suggestDecay(double rate) {
    const Lock lock = locked();
    const TrainingState& state = trainer_.state();
    const int64_t perEpoch =
        std::max<int64_t>(ceilDiv(batches_->count(), state.options.accumulate), 1);
    const int64_t done =
        std::ssize(record_.history) * perEpoch + record_.batch / state.options.accumulate;
    const int64_t start = state.optimizer.updates() - done,
                  all = std::min(epochs_, INT64_MAX / perEpoch) * perEpoch;
    trainer_.suggestLr([=, falling = Linear(rate, std::max<int64_t>(all, 1))](int64_t update) {
      return update >= start && update - start < all ? falling(update - start) : rate;
    });
  }

  void checkFiles() const {
    const Lock lock = locked();
    detail::FileUses uses = job_.files();
    if (options_.checkpoint) uses.writes("the checkpoint", *options_.checkpoint);
    if (options_.log) uses.writes("the log", *options_.log);
    if (options_.plot) uses.writes("the plot", *options_.plot);
    world_.size() > 1 ? uses.check_on_all_ranks() : uses.check();
  }

  /// Goes on with the run of the checkpoint or else of the session, or begins a new one.
  void takeUpRun(std::optional<std::pair<Checkpoint, RunRecord>> checkpoint) {
    const uint64_t digest = batches_->digest();
    const bool continues = checkpoint
                               ? mayContinue(checkpoint->second, checkpoint->first.seed, digest)
                               : mayContinue(record_, trainer_.state().seed, digest);
    const Lock lock = locked();
    if (checkpoint) job_.restore(std::move(*checkpoint));
    if (continues) guard_.dismiss();
    if (!continues) {
      if (options_.resume) trainer_.warn("there is no run to resume, so a new one begins");
      record_ = {.pass = record_.pass + (record_.batch > 0 ? 1 : 0),
                 .rows = batches_->rows(),
                 .batchSize = batchSize(),
                 .marks = DataMarks{digest},
                 .monitor = monitor()};
    }
    record_.epochs = epochs_;
    record_.hasCheckpoint |= options_.checkpoint.has_value();
    record_.isOver = hasEnded();
  }

  std::string monitor() const {
    return options_.monitor == (validation_ ? "val_loss" : "loss") ? "" : options_.monitor;
  }
  int64_t batchSize() const { return std::min(batches_->rows(), size_); }

  /// Throws where the call says to resume a run that is not its own.
  bool mayContinue(const RunRecord& run, uint64_t seed, uint64_t digest) const {
    if (run.steps == 0) return false;
    const bool isAsLong = run.rows == batches_->rows() && run.batchSize == batchSize();
    const auto compare = [&] {
      const Pass first{seedFor(seed, run.pass - std::ssize(run.history)), options_.shuffle};
      return compareData(run, *batches_, digest, first, options_.resume);
    };
    if (!options_.resume) {
      return isAsLong && !run.isOver && run.epochs == epochs_ && run.monitor == monitor() &&
             compare() == Likeness::same;
    }
    require(isAsLong,
            "the run to resume had {} rows in batches of {}, and this has {} in batches of {}",
            run.rows, run.batchSize, batches_->rows(), batchSize());
    require(run.monitor == monitor(), "the run to resume monitored {}, and this one does not",
            run.monitor.empty() ? "the loss" : "'" + run.monitor + "'");
    const Likeness likeness = compare();
    require(likeness != Likeness::other,
            "the run to resume had other data, or had it in another order; give it the same, or "
            "begin a new run without resuming (load_checkpoint keeps the weights and the "
            "optimizer's state)");
    if (const Lock lock = locked(); likeness == Likeness::unknown) {
      trainer_.warn(
          "the batches differ from pass to pass, so the run resumes with no check that they are "
          "of the same data");
    }
    return true;
  }

  bool hasEnded() const {
    return std::ssize(record_.history) >= epochs_ ||
           (options_.patience && record_.epochsSinceBest() >= *options_.patience);
  }

  /// Returns false where the callback ends the run.
  bool epoch() {
    progress_.epoch = std::ssize(record_.history) + 1;
    progress_.metrics.reset();
    batches_->begin(
        {seedFor(trainer_.state().seed, record_.pass), options_.shuffle, record_.batch});
    while (const Feed* batch = batches_->next()) {
      step(*batch);
      if (!goesOn()) return false;
    }
    require(record_.batch > 0, "the data gives no batches in epoch {}", progress_.epoch);
    endEpoch();
    return goesOn();
  }

  void step(const Feed& batch) {
    const bool marks = marksNextBatch(record_);
    const uint64_t digest = marks ? batches_->digestOf(batch) : 0;
    const Lock lock = locked();
    const bool logs = isDue(options_.log_every, record_.steps + 1);
    const double lr = logs ? trainer_.state().optimizer.lr() : 0;
    const GradientRun run = trainer_.step(function_, batch);
    guard_.dismiss();
    const auto loss = run.results.at("loss").item<double>();
    addToTally(record_.tally, run.internal.at(kTally));
    measure(run);
    if (marks) markBatch(record_, digest);
    record_.addStep(loss);
    isWritten_ = false;
    ++progress_.steps;
    progress_.rows += run.rows;
    progress_.batch = record_.batch;
    progress_.loss = trainer_.summarize(record_.tally).at("loss");
    if (progress_.steps == 1 && trainer_.loss() != nullptr) metrics_.requireSuits(compared());
    if (logs) log({{"batch_loss", loss}, {"lr", lr}, {"seconds", seconds()}});
    if (isDue(options_.checkpoint_every, record_.steps)) writeFiles(lock);
  }

  /// An epoch that was begun without metrics has none of its training.
  void measure(const GradientRun& run) {
    if (metrics_.isEmpty() || (record_.batch > 0 && record_.sums.isEmpty())) {
      record_.sums = {};
    } else {
      record_.sums.add(overRanks(world_, {metrics_, compared(), run.internal}));
    }
  }

  void endEpoch() {
    Lock lock = locked();
    trainer_.flush();
    lock.unlock();
    const auto evaluation =
        validation_ ? std::optional(validation_->evaluate(metrics_)) : std::nullopt;
    lock.lock();
    const Metrics validated = evaluation ? evaluation->metrics(*trainer_.loss()) : Metrics();
    Metrics metrics = trainer_.summarize(record_.tally);
    metrics.merge(std::exchange(record_.sums, {}).metrics(metrics_));
    for (const auto& [name, value] : validated) metrics["val_" + name] = value;
    record_.addToHistory(metrics);
    progress_.metrics = metrics;
    progress_.best_epoch = static_cast<int64_t>(record_.bestEpoch) + 1;
    progress_.loss = metrics.at("loss");
    progress_.batches = progress_.batch = std::exchange(record_.batch, 0);
    record_.ends.push_back(record_.steps);
    record_.tally.clear();
    ++record_.pass;
    progress_.is_last = record_.isOver = hasEnded();
    if (record_.epochsSinceBest() == 0)
      record_.best = keepsBest() ? trainer_.snapshot() : Tensors();
    isWritten_ = false;
    metrics["seconds"] = seconds();
    if (options_.log) log(metrics);
    if (areFilesDue()) writeFiles(lock);
  }

  /// A checkpoint holds the whole history. So that a great many short epochs do not cost their
  /// square, it is written the more rarely the longer that is, but still each second.
  bool areFilesDue() const {
    constexpr size_t kAlwaysUpTo = 1024;
    const size_t epochs = record_.history.size();
    if ((epochs - writtenEpochs_) * kAlwaysUpTo >= epochs) return true;
    return comm::vote(world_, "the end of an epoch",
                      [&] { return comm::Ballot{"", {seconds() - writtenSeconds_}}; })[0]
               .numbers[0] >= 1;
  }

  void log(const Metrics& numbers) {
    comm::onFirstRank(world_, "the log",
                      [&] { log_->add(progress_.epoch, record_.steps, numbers); });
  }

  void writeFiles(const Lock& /*held*/) {
    if (std::exchange(isWritten_, true)) return;
    writtenEpochs_ = record_.history.size();
    writtenSeconds_ = seconds();
    if (options_.checkpoint) job_.saveCheckpoint(*options_.checkpoint);
    if (options_.plot)
      comm::onFirstRank(world_, "the plot", [&] { plotCurves(record_, *options_.plot); });
  }

  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  }

  /// Any rank's callback can end the run.
  bool goesOn() {
    const comm::Ballots stops = comm::vote(world_, "the callback of fit", [&] {
      progress_.seconds = seconds();
      return comm::Ballot{"", {!options_.callback || options_.callback(progress_) ? 0.0 : 1.0}};
    });
    return comm::sumOf(stops)[0] == 0;
  }

  TrainingJob& job_;
  Trainer& trainer_;
  comm::World& world_;
  RunRecord& record_;
  const FitOptions& options_;
  int64_t epochs_ = 0, size_ = 0;  ///< of the options, or their defaults
  std::optional<double> textRate_;
  const MetricRequest metrics_;
  const Trainer::Function function_;
  TaskGuard guard_;  ///< until the first step
  std::optional<OpenedData> batches_, validation_;
  std::optional<Log> log_;
  Progress progress_;
  bool isWritten_ = true;     ///< whether checkpoint and plot are up to date
  size_t writtenEpochs_ = 0;  ///< these two tell when they last were
  double writtenSeconds_ = 0;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace

std::vector<Metrics> fitEpochs(TrainingJob& job, const Data& data, const FitOptions& options) {
  comm::World& world = job.trainer.state().world;
  const comm::Ballots calls = comm::vote(world, "fit", [&] {
    checkOptions(options, world.rank() == 0);
    return comm::Ballot{describe(options)};
  });
  comm::requireAlike(calls, "the ranks call fit with different options");
  return Fit(job, data, options).run();
}

}  // namespace regrad
