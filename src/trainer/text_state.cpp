// What a Trainer does for text, and for batches as transformers takes them.

#include <algorithm>

#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "task/reading.hpp"
#include "trainer/lora_targets.hpp"
#include "trainer/trainer.hpp"

namespace regrad {

std::shared_ptr<TrainingState> Trainer::stateForText(
    const Preprocessing& data, const std::vector<std::string>& classes) const {
  const TrainingState& old = state();
  const std::optional<detail::TextJob> job =
      detail::model_for_text(old.model.given(), data, classes, old.options.seed);
  if (!job) return nullptr;
  for (const Loss::Term& term : old.options.loss.terms()) {
    require(hasTensor(ModelAccess::file(job->model), term.tensor),
            "for this text {}, and the loss reads '{}', which is then gone; give no loss",
            job->note, term.tensor);
  }
  TrainingOptions options = old.options;
  if (!job->head.empty() && (options.lora || options.train)) {
    if (!options.train) options.train.emplace();
    std::ranges::copy(job->head, std::back_inserter(*options.train));
  }
  if (options.lora && options.lora->targets.empty()) options.lora->targets = {kAllLinear};
  const auto next = std::make_shared<TrainingState>(job->model, options, old.world);
  for (const auto& [name, values] : read(old.model.weights())) {
    const auto weight = std::ranges::find(next->model.weights(), name, &Variable::name);
    const bool isKept = weight != next->model.weights().end() && weight->shape == values.shape() &&
                        std::ranges::count(job->head, name) == 0;
    require(isKept || !job->head.empty() || old.version() == TrainingState::Version(),
            "for this text {}, which would lose the present '{}'; begin a new session on model()",
            job->note, name);
    if (!isKept) continue;
    for (const std::string& slot : next->optimizer.wholeSlots())
      next->overwrite(weight->key(slot), weight->toKept(values));
  }
  next->runtime.warn(job->note);
  return next;
}

const Feed& Trainer::readBatch(const Feed& batch) {
  if (!batch.contains(LabelledBatches::kLabels)) return batch;
  const bool isTarget = loss_ && std::ranges::count(loss_->targets(), LabelledBatches::kLabels) > 0;
  if (isTarget && labelled_ && labelled_->isPlain(batch)) return batch;
  const Model& model = own().model.source();
  const onnx::Names targets = task_.loss.terms().empty()
                                  ? onnx::Names{detail::free_target_name(model)}
                                  : addedTargets(task_.loss, ModelAccess::file(model));
  if (!labelled_) labelled_.emplace(model, task_);
  if (targets.size() != 1) return batch;
  return batch_ = labelled_->read(
             batch, LabelledBatches::kLabels, targets[0],
             task_.lossIs == Task::LossIs::given && targets[0] == LabelledBatches::kLabels);
}

}  // namespace regrad
