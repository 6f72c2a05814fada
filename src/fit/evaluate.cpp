#include "base/element.hpp"
#include "base/interrupt.hpp"
#include "fit/confusion.hpp"
#include "fit/model_run.hpp"
#include "fit/svg.hpp"
#include "regrad/files.hpp"
#include "task/traced_loss.hpp"

namespace regrad {
namespace {

void requirePlottable(const std::filesystem::path& plot, const Model& model,
                      const DatasetInfo& info) {
  detail::FileUses uses;
  uses.reads(model);
  for (const std::filesystem::path& path : info.files) uses.reads("the data", path);
  uses.writes("the plot", plot);
  uses.check();
  requireSvgWritable(plot);
}

/// Filled up with rows that weigh nothing.
Tensors withIdleRows(const ModelRun& job, const Feed& batch, int64_t rows) {
  require(!hasTensor(job.file, train::kRowWeights),
          "the last batch has {} rows, and the model takes {}", rows, job.rowsToRun(rows));
  Tensors all = job.padded(batch, rows);
  Tensor weights = Tensor::zeros(DType::float64, {job.rowsToRun(rows)});
  const auto given = all.find(train::kRowWeights);
  for (int64_t row = 0; row < std::min(rows, given != all.end() ? given->second.size() : rows);
       ++row)
    weights.mutable_values<double>()[row] =
        given != all.end() ? elementOf<double>(given->second, row) : 1;
  all[train::kRowWeights] = weights;
  return all;
}

}  // namespace

Metrics evaluate(const Model& model, const Data& data, const EvaluateOptions& options,
                 const RunOptions& run) {
  const MetricRequest request(options.metrics, options.plot.has_value());
  ModelRun job(model, data, readingOptions(data, options.target, options.sample_weight), run,
               Use::evaluation);
  if (options.plot) requirePlottable(*options.plot, model, job.read.info);
  const bool isOpen = job.task.lossIs == Task::LossIs::open;
  std::optional<LossChoice> choice =
      isOpen ? surveyTargets(job.task, job.file, job.read) : std::nullopt;

  const std::unique_ptr<Batches> batches =
      job.batches(options.batch_size.value_or(rowsToEvaluate(model, job.read.info)));
  batches->begin(passToEvaluate(job.read.info));
  const Feed* batch = batches->next();
  require(batch != nullptr, "the data to evaluate gives no batches");
  if (isOpen && !choice) choice.emplace(job.task, job.file, *batch, job.read.info);
  if (const auto remark = choice ? choice->remark() : std::nullopt) job.runtime.warn(*remark);
  train::LossBuilder loss(choice ? choice->loss() : job.task.loss);
  for (const Loss::Term& term : loss.terms()) requireTensor(job.file, term.tensor, "the loss");
  request.requireSuits(train::comparedBy(loss.loss()));

  FeedRules rules = feedRulesOf(job.file);
  addTargets(rules, job.file, loss, true);
  TracedFunction function =
      job.function(std::move(rules), [&](const TraceContext& context, const LoweredModel& lowered) {
        const auto tensor = [&](const std::string& name) { return lowered.tensor(name); };
        Outputs outputs;
        addTally(outputs, buildLoss(loss, job.file, context, tensor), !request.isEmpty());
        return outputs;
      });
  Evaluation evaluation{request};
  PassProgress progress(options.callback, batches->count());
  for (; batch != nullptr; batch = batches->next()) {
    pollInterrupt();
    if (choice) choice->confirm(*batch);
    const int64_t rows = rowsOf(*batch);
    const Tensors padded = job.rowsToRun(rows) > rows ? withIdleRows(job, *batch, rows) : Tensors();
    evaluation.add(
        loss, function.run(padded.empty() ? *batch : Feed(padded.begin(), padded.end())).internal);
    job.tell();
    progress.add(rows);
  }
  Metrics metrics = evaluation.metrics(loss);
  if (options.plot) {
    const std::vector<std::string>& own = job.read.info.classes;
    plotConfusion(evaluation.sums.confusion(),
                  own.size() < job.task.classes.size() ? job.task.classes : own, *options.plot);
  }
  return metrics;
}

}  // namespace regrad
