#include "session/passes.hpp"

#include "base/element.hpp"
#include "onnx/infer.hpp"
#include "regrad/data.hpp"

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

OpenedData::OpenedData(Trainer& trainer, const Data& data, int64_t batchSize) : trainer_(trainer) {
  if (const auto* path = std::get_if<std::filesystem::path>(&data.source())) {
    opened_.emplace(open_dataset(*path, optionsFor(trainer)));
  }
  const Data& source = opened_ ? *opened_ : data;
  batches_ = batchesOf(source, batchSize);
  if (const auto* dataset = std::get_if<std::shared_ptr<const Dataset>>(&source.source())) {
    const DatasetInfo info = (*dataset)->info();
    const std::scoped_lock lock(trainer.engine.mutex);
    if (trainer.seenData.classes.empty()) trainer.seenData.classes = info.classes;
    if (trainer.seenData.columns.empty()) trainer.seenData.columns = info.columns;
    if (!opened_) return;  // whoever opened it has had its notes
    for (const std::string& note : info.notes) trainer.engine.warn(note);
  }
}

void OpenedData::planAhead(Program Trainer::Programs::* program) const {
  if (batches_->rows() == 0) return;
  for (const int64_t index : {int64_t{0}, batches_->count() - 1}) {
    batches_->begin({.first = index});
    const Feed& batch = *batches_->next();
    const std::scoped_lock lock(trainer_.engine.mutex);
    try {
      (trainer_.programsFor(batch).*program).planFor(batch);
    } catch (const NodeError& error) {
      const std::optional<int64_t> fixed = fixedBatch(trainer_.file);
      if (!fixed || *fixed == rowsOf(batch)) throw;
      fail(
          "{}. This batch has {} rows, and the model was exported for {}: give it whole batches of "
          "that size, or export it with a dynamic batch axis",
          error.what(), rowsOf(batch), *fixed);
    }
  }
}

Metrics OpenedData::metrics() const {
  std::vector<double> tally;
  batches_->begin({});
  while (const Feed* batch = batches_->next()) {
    const std::scoped_lock lock(trainer_.engine.mutex);
    addTally(tally, trainer_.programsFor(*batch).evaluator.compute(*batch));
  }
  require(!tally.empty(), "the data to evaluate gives no batches");
  return trainer_.summarize(tally);
}

int64_t rowsOf(const Feed& batch) {
  for (const auto& [name, array] : batch) {
    if (!array.shape().empty()) return array.shape()[0];
  }
  return 1;
}

void addTally(std::vector<double>& total, const Tensors& results) {
  const std::span<const double> tally = results.at(Trainer::kTally).values<double>();
  total.resize(tally.size());
  for (size_t i = 0; i < tally.size(); ++i) total[i] += tally[i];
}

}  // namespace session

using namespace session;

Metrics TrainingSession::evaluate(const Data& data, std::optional<int64_t> batch_size) {
  constexpr int64_t kDefaultRows = 64;
  const OpenedData batches(*state_, data,
                           batch_size.value_or(fixedBatch(state_->file).value_or(kDefaultRows)));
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

  const OpenedData batches(*state_, data, options.batch_size);
  batches->begin({});
  while (const Feed* batch = batches->next()) {
    for (const auto& [name, result] : step(*batch)) collectors.at(name).add(name, result);
  }
  std::map<std::string, std::vector<Tensor>> kept;
  for (auto& [name, collector] : collectors) kept[name] = collector.take();
  return kept;
}

}  // namespace regrad
