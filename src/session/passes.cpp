#include "session/passes.hpp"

#include <fmt/format.h>

#include "base/element.hpp"
#include "base/interrupt.hpp"
#include "onnx/infer.hpp"
#include "onnx/weights.hpp"
#include "regrad/data.hpp"
#include "session/agreement.hpp"
#include "session/time_axis.hpp"

namespace regrad {
namespace session {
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
DatasetOptions optionsFor(Trainer& trainer) {
  const std::scoped_lock lock(trainer.engine.mutex);
  DatasetOptions options = dataset_options(trainer.model.source());
  if (!trainer.seenData.classes.empty()) options.classes = trainer.seenData.classes;
  options.table.columns = trainer.seenData.columns;
  const train::LossBuilder* loss = trainer.loss();
  if (loss == nullptr) return options;
  // Arrays that a feed may or may not hold come only where all are taken as they are stored.
  if (!loss->optionalTargets().empty()) options.inputs.clear();
  options.targets.clear();
  std::vector<std::string> known = trainer.file.tensorNames();
  for (const Loss::Term& term : loss->terms()) {
    for (const std::string& name : Loss(term).targets()) {
      if (std::ranges::count(known, name) > 0) continue;
      known.push_back(name);
      options.targets.push_back(onnx::inferTensors(trainer.file, {term.tensor})[0]);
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

void checkKeep(const Keep& keep) {
  if (const auto* every = std::get_if<int64_t>(&keep)) {
    return require(*every >= 1, "to keep every n-th result, n must be at least 1, not {}", *every);
  }
  const auto& kind = std::get<std::string>(keep);
  require(kind == "all" || kind == "last" || kind == "sum",
          "keep must be 'all', 'last', 'sum' or a number, not '{}'", kind);
}

/// What is kept of one result over several steps.
class Collector {
 public:
  explicit Collector(Keep keep) : keep_(std::move(keep)) { checkKeep(keep_); }

  void add(const std::string& name, const Tensor& result) {
    const auto* every = std::get_if<int64_t>(&keep_);
    if (every != nullptr && ++seen_ % *every != 0) return;
    if (keep_ == Keep("last") || keep_ == Keep("sum")) {
      if (keep_ == Keep("sum")) addToSum(name, result);
      kept_.clear();
    }
    kept_.push_back(result);
  }

  /// A sum of floats is rounded once, and one of integers or truths is int64.
  std::vector<Tensor> take() {
    if (!sum_.empty()) {
      const DType dtype = isFloat(kept_[0].dtype()) ? kept_[0].dtype() : DType::int64;
      kept_[0] = convert({sum_.data(), kept_[0].shape()}, dtype);
    }
    return std::move(kept_);
  }

 private:
  void addToSum(const std::string& name, const Tensor& result) {
    if (!kept_.empty() && kept_[0].shape() != result.shape()) {
      fail("'{}' has no sum, since its shape changes from {} to {}", name,
           toString(kept_[0].shape()), toString(result.shape()));
    }
    sum_.resize(result.size());
    for (int64_t i = 0; i < result.size(); ++i) sum_[i] += elementOf<double>(result, i);
  }

  Keep keep_;
  int64_t seen_ = 0;
  std::vector<Tensor> kept_;
  std::vector<double> sum_;
};

}  // namespace

OpenedData::OpenedData(Trainer& trainer, const Data& data, int64_t batchSize, Use use)
    : trainer_(trainer),
      leastRows_(use == Use::training && normalisesBatches(trainer.file) ? 2 : 1) {
  const comm::Ballots kinds = comm::vote(trainer.world, "the opening of data", [&] {
    open(data, batchSize);
    const std::scoped_lock lock(trainer.engine.mutex);
    return comm::Ballot{fmt::format(
        "{}\nthe classes [{}]\nthe columns [{}]",
        batches_->rows() > 0 ? fmt::format("rows and batch_size={}", batchSize) : "ready batches",
        fmt::join(trainer.seenData.classes, ", "), fmt::join(trainer.seenData.columns, ", "))};
  });
  comm::requireAlike(kinds, "the ranks' data does not go together");
  rows_ = batches_->rows();
  count_ = batches_->count();
  if (rows_ > 1) refusal_ = whyNotByRows(trainer.file);
  require(refusal_.empty() || (count_ == 1 && !trainer.replicas), "{}", refusal_);
  if (trainer.replicas) shareAmongRanks(opened_ ? *opened_ : data, batchSize);
}

void OpenedData::open(const Data& data, int64_t batchSize) {
  if (const auto* path = std::get_if<std::filesystem::path>(&data.source())) {
    opened_.emplace(open_dataset(*path, optionsFor(trainer_)));
  }
  const Data& source = opened_ ? *opened_ : data;
  batches_ = batchesOf(source, batchSize, {.leastRows = leastRows_});
  if (const auto* dataset = std::get_if<std::shared_ptr<const Dataset>>(&source.source())) {
    const DatasetInfo info = (*dataset)->info();
    const std::scoped_lock lock(trainer_.engine.mutex);
    if (trainer_.seenData.classes.empty()) trainer_.seenData.classes = info.classes;
    if (trainer_.seenData.columns.empty()) trainer_.seenData.columns = info.columns;
    for (const std::filesystem::path& path : info.files) trainer_.provenance.addData(path);
    if (!opened_) return;  // whoever opened it has had its notes
    for (const std::string& note : info.notes) trainer_.engine.warn(note);
  }
}

void OpenedData::shareAmongRanks(const Data& source, int64_t batchSize) {
  comm::World& world = trainer_.world;
  const Split split{
      world.rank(), world.size(),
      leastRows_ == 1 || trainer_.options.sync_batch_norm ? leastRows_ : leastRows_ * world.size()};
  if (rows_ > 0) {
    const comm::Ballots digests = comm::vote(world, "the opening of data", [&] {
      // A loss is chosen from a whole batch, since the parts might lead to different ones.
      batches_->begin({});
      const Feed& first = *batches_->next();
      std::unique_lock lock(trainer_.engine.mutex);
      trainer_.programsFor(first);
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
      comm::sumOf(comm::vote(trainer_.world, "the hashing of data", [&] {
        const uint64_t term = own();
        return comm::Ballot{
            "", {static_cast<double>(term >> 32), static_cast<double>(term & UINT32_MAX)}};
      }));
  return (static_cast<uint64_t>(halves[0]) << 32) + static_cast<uint64_t>(halves[1]);
}

uint64_t OpenedData::digest() const {
  return sumOverRanks(
      [&] { return isShared_ && trainer_.world.rank() > 0 ? 0 : batches_->digest(); });
}

uint64_t OpenedData::digestOf(const Feed& batch) const {
  return sumOverRanks([&] { return digestOfBatch(batch); });
}

void OpenedData::begin(Pass pass) const {
  require(refusal_.empty() || !pass.shuffle, "{}", refusal_);
  pass.mayBeShort = trainer_.replicas.has_value();
  comm::together(trainer_.world, "the start of a pass over data", [&] { batches_->begin(pass); });
}

const Feed* OpenedData::next() const {
  const Feed* own = nullptr;
  const comm::Ballots ballots = comm::vote(trainer_.world, "the reading of a batch", [&] {
    pollInterrupt();
    own = batches_->next();
    return comm::Ballot{"", {own != nullptr ? 1.0 : 0.0}};
  });
  return own == nullptr && comm::sumOf(ballots)[0] > 0 ? &none_ : own;
}

void OpenedData::planAhead(Trainer::Choice program) const {
  if (rows_ == 0) return;
  comm::together(trainer_.world, "the opening of data", [&] {
    for (const int64_t index : {int64_t{0}, batches_->count() - 1}) {
      batches_->begin({.first = index});
      const Feed& batch = *batches_->next();
      if (!batch.empty()) planBatch(program, batch);
    }
  });
}

void OpenedData::planBatch(Trainer::Choice program, const Feed& batch) const {
  const std::scoped_lock lock(trainer_.engine.mutex);
  try {
    trainer_.provenance.mapped().guard(
        [&] { (trainer_.programsFor(batch).*program).planFor(batch); });
  } catch (const NodeError& error) {
    const std::optional<int64_t> fixed = fixedBatch(trainer_.file);
    if (!fixed || *fixed == rowsOf(batch)) throw;
    fail(
        "{}. This batch has {} rows{}, and the model was exported for {}: give it whole batches "
        "of that size, or export it with a dynamic batch axis",
        error.what(), rowsOf(batch), trainer_.replicas ? " on this rank" : "", *fixed);
  }
}

Metrics OpenedData::metrics() const {
  const std::vector<double> tally = comm::sumOf(comm::vote(trainer_.world, "evaluate", [&] {
    comm::Ballot own;
    batches_->begin({});
    while (const Feed* batch = batches_->next()) {
      pollInterrupt();
      if (trainer_.replicas && isEmpty(*batch)) continue;
      const std::scoped_lock lock(trainer_.engine.mutex);
      addTally(own.numbers, trainer_.provenance.mapped().guard([&] {
        return trainer_.programsFor(*batch).evaluator.compute(*batch);
      }));
    }
    return own;
  }));
  require(!tally.empty(), "the data to evaluate gives no batches");
  return trainer_.summarize(tally);
}

void addTally(std::vector<double>& total, const Tensors& results) {
  const std::span<const double> tally = results.at(Outcome::kTally).values<double>();
  total.resize(tally.size());
  for (size_t i = 0; i < tally.size(); ++i) total[i] += tally[i];
}

}  // namespace session

using namespace session;

Metrics TrainingSession::evaluate(const Data& data, std::optional<int64_t> batch_size) {
  constexpr int64_t kDefaultRows = 64;
  const int64_t forEachRank = fixedBatch(state_->file).value_or(kDefaultRows);
  const OpenedData batches(*state_, data, batch_size.value_or(forEachRank * state_->world.size()),
                           OpenedData::Use::evaluation);
  batches.planAhead(&Trainer::Programs::evaluator);
  return batches.metrics();
}

std::map<std::string, std::vector<Tensor>> TrainingSession::steps(const Data& data,
                                                                  const StepsOptions& options) {
  std::vector<std::string> names = state_->options.anchors;
  names.emplace_back("loss");
  std::map<std::string, Collector> collectors;
  for (const auto& [name, keep] : options.keep_by_name) {
    require(std::ranges::count(names, name) > 0, "keep names '{}', but the results are {}", name,
            quotedList(names));
    collectors.emplace(name, keep);
  }
  for (const std::string& name : names) collectors.emplace(name, options.keep);

  const OpenedData batches(*state_, data, options.batch_size, OpenedData::Use::training);
  batches.begin({});
  while (const Feed* batch = batches.next()) {
    for (const auto& [name, result] : step(*batch)) collectors.at(name).add(name, result);
  }
  std::map<std::string, std::vector<Tensor>> kept;
  for (auto& [name, collector] : collectors) kept[name] = collector.take();
  return kept;
}

}  // namespace regrad
