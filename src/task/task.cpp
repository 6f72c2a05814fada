#include "task/task.hpp"

#include "data/labels.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "task/outputs.hpp"
#include "task/stored_task.hpp"
#include "train/criteria.hpp"
#include "train/loss_options.hpp"

namespace regrad {
namespace {

/// Whoever names no tensor cannot have said what it holds, so that is found out.
Loss completed(const Task& task, const Loss& loss, const onnx::File& file) {
  using enum Loss::Term::Holds;
  Loss whole;
  for (Loss::Term term : loss.terms()) {
    const bool isNamed = !term.tensor.empty();
    if (!isNamed) {
      const std::optional<std::string> predicted = predictedTensor(task, file);
      require(predicted.has_value(), "the model has no floating output for a loss to read");
      term.tensor = *predicted;
    }
    if (term.holds == unstated && train::takesLogarithms(term)) {
      if (!isNamed) term.holds = holdsFor(term, evidenceOf(file, {term.tensor})[0]);
      if (holdsStatedProbabilities(file, term.tensor)) term.holds = probabilities;
    }
    whole = std::move(whole) + Loss(std::move(term));
  }
  return whole;
}

}  // namespace

void Task::learn(const DatasetInfo& info) {
  const Preprocessing& decided = info.preprocessing;
  if (!info.classes.empty()) classes = info.classes;
  if (decided.table) preprocessing.table = decided.table;
  if (decided.images) preprocessing.images = decided.images;
  if (decided.text) {
    preprocessing.text = decided.text;
    classes = info.classes;
  }
  if (decided.scale) preprocessing.scale = decided.scale;
  if (!decided.target_array.empty()) preprocessing.target_array = decided.target_array;
  isKept = true;
}

void Task::forgetTarget() {
  classes.clear();
  loss = {};
  preprocessing.target_array.clear();
  preprocessing.text.reset();
  if (preprocessing.table) preprocessing.table->target.clear();
}

void Task::resume(const Task& stored) {
  preprocessing = stored.preprocessing;
  if (!stored.classes.empty()) classes = stored.classes;
  loss = lossIs == LossIs::open ? stored.loss : withAxesOf(loss, stored.loss);
  isKept = true;
}

Loss withAxesOf(const Loss& loss, const Loss& other) {
  using ClassAxis = std::optional<int64_t>;
  Loss whole;
  for (Loss::Term term : loss.terms()) {
    auto* axis = train::optionOf<ClassAxis>(term, "axis");
    for (Loss::Term known : other.terms()) {
      const auto* found = train::optionOf<ClassAxis>(known, "axis");
      if (axis != nullptr && !*axis && found != nullptr && known.tensor == term.tensor)
        *axis = *found;
    }
    whole = std::move(whole) + Loss(std::move(term));
  }
  return whole;
}

Task taskOf(const Model& model, const TaskOptions& options) {
  const onnx::File& file = ModelAccess::file(model);
  Task task = storedTask(model);
  // Another tool may have cut the model since.
  const auto isLost = [&](const Loss::Term& term) { return !hasTensor(file, term.tensor); };
  if (std::ranges::any_of(task.loss.terms(), isLost)) task.loss = {};
  if (task.classes.empty()) {
    task.classes = labelsOf(file).classes;
    if (data::classNumbers(task.classes) == sequence(0, std::ssize(task.classes)))
      task.classes.clear();  // indices name nothing
  }
  if (!options.prediction.empty()) {
    requireTensor(file, options.prediction, "the prediction");
    task.prediction = scoresBehind(file, options.prediction);
    if (!task.loss.terms().empty() && task.loss.terms()[0].tensor != task.prediction)
      task.loss = {};
  }
  if (!options.loss.terms().empty()) {
    task.loss = completed(task, options.loss, file);
    task.lossIs = Task::LossIs::given;
  }
  return task;
}

std::optional<std::string> predictedTensor(const Task& task, const onnx::File& file) {
  for (const Loss::Term& term : task.loss.terms()) {
    if (!Loss(term).targets().empty()) return term.tensor;
  }
  if (!task.prediction.empty()) return task.prediction;
  const onnx::Names candidates = likelyPredictions(file);
  return candidates.empty() ? std::nullopt : std::optional(candidates[0]);
}

}  // namespace regrad
