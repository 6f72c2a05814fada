#include "fit/evaluation.hpp"

#include <cmath>

#include "base/interrupt.hpp"
#include "comm/votes.hpp"
#include "model/model_access.hpp"
#include "task/traced_loss.hpp"

namespace regrad {

void PassProgress::add(int64_t rows) {
  if (!callback_) return;
  progress_.steps = ++progress_.batch;
  progress_.rows += rows;
  progress_.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  callback_(progress_);
}

std::optional<LossChoice> surveyTargets(const Task& task, const onnx::File& file,
                                        const ReadData& read) {
  constexpr int64_t kRows = 256;
  // One row shows the form of the targets, which is all that images need.
  const std::unique_ptr<Batches> first = batchesOf(read, 1);
  if (!first->isStored()) return std::nullopt;
  first->begin({.first = std::max<int64_t>(first->rows() - 1, 0)});
  const Feed* batch = first->next();
  while (batch != nullptr && batch->empty()) batch = first->next();
  if (batch == nullptr) return std::nullopt;
  LossChoice choice(task, file, *batch, read.info);
  const std::unique_ptr<Batches> all = batchesOf(read, kRows);
  for (all->begin({}); choice.isOpen() && (batch = all->next()) != nullptr; pollInterrupt())
    choice.add(*batch);
  return choice;
}

Loss choose_loss(const Model& model, const Dataset& data, const TaskOptions& options) {
  const Task task = taskOf(model, options);
  if (task.lossIs == Task::LossIs::given) return task.loss;
  const std::shared_ptr<const Dataset> borrowed(std::shared_ptr<void>(), &data);
  const ReadData read{.data = borrowed, .info = data.info()};
  const std::optional<LossChoice> choice = surveyTargets(task, ModelAccess::file(model), read);
  require(choice.has_value(), "the data holds no arrays");
  return choice->loss();
}

// The loss of a pair depends on the others in its batch, so pairs stay in order, and come as many
// at a time as in training.
Pass passToEvaluate(const DatasetInfo& info) {
  const std::optional<Preprocessing::Text>& text = info.preprocessing.text;
  return {.inAnyOrder = !text || text->task != TextTask::embedding};
}

int64_t rowsToEvaluate(const Model& model, const DatasetInfo& info) {
  constexpr int64_t kDefaultRows = 64;
  return info.preprocessing.text ? detail::text_defaults(model, info, 1, true, {}).batch_size
                                 : kDefaultRows;
}

void addToTally(std::vector<double>& total, const Tensor& tally) {
  total.resize(tally.size());
  std::ranges::transform(total, tally.values<double>(), total.begin(), std::plus());
}

MetricSums overRanks(comm::World& world, const MetricSums& own) {
  if (world.size() == 1) return own;
  MetricSums all;
  for (const comm::Ballot& other :
       comm::vote(world, "the metrics", [&] { return comm::Ballot{"", own.packed()}; })) {
    all.add(MetricSums(other.numbers));
  }
  return all;
}

void Evaluation::add(const train::LossBuilder& loss, const Tensors& results) {
  addToTally(tally, results.at(kTally));
  if (request.isEmpty()) return;
  const train::Compared compared = train::comparedBy(loss.loss());
  request.requireSuits(compared);
  sums.add({request, compared, results});
}

Metrics Evaluation::metrics(const train::LossBuilder& loss) const {
  Metrics all = loss.summarize(tally);
  require(!std::isnan(all.at("loss")) || std::ranges::any_of(tally, std::identity()),
          "the data to evaluate has no loss, since all its labels are ignored, or weigh nothing");
  all.merge(sums.metrics(request));
  return all;
}

DatasetOptions readingOptions(const Data& data, const std::vector<std::string>& target,
                              const std::string& sampleWeight) {
  DatasetOptions options = data.options();
  if (!target.empty()) options.target = target;
  if (!sampleWeight.empty()) options.sample_weight = sampleWeight;
  return options;
}

}  // namespace regrad
