#include "task/loss_choice.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "data/conform.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/requests.hpp"
#include "task/reading.hpp"
#include "task/text/description.hpp"
#include "train/loss_options.hpp"
#include "train/losses.hpp"

namespace regrad {
namespace {

/// Whether `y` has one value where a target of that rank has one.
bool hasOneUnit(const TensorInfo& y, size_t rank) {
  const Axis one = int64_t{1};
  return y.shape.size() == rank + 1 && (y.shape.back() == one || (rank == 3 && y.shape[1] == one));
}

bool takesIndices(const TensorInfo& y, const TensorView& target) {
  const size_t rank = target.shape().size();
  return isInteger(target.dtype()) &&
         (!y.has_rank || (y.shape.size() == rank + 1 && !hasOneUnit(y, rank)));
}

TensorInfo predictionFor(const Task& task, const onnx::File& file, const TensorView& target) {
  const onnx::Names names =
      task.prediction.empty() ? likelyPredictions(file) : onnx::Names{task.prediction};
  require(!names.empty(),
          "no loss is given, and the model has no floating output to choose one for");
  const std::vector<TensorInfo> all = onnx::inferTensors(file, names);
  if (all.size() == 1) return all[0];
  onnx::Names suited;
  for (const TensorInfo& y : all) {
    if (takesIndices(y, target) || data::suitedShape(target.shape(), y)) suited.push_back(y.name);
  }
  // What the first is computed from is no other reading, and nor are the probabilities of logits.
  if (suited.size() > 1 && suited[0] == names[0]) {
    const std::set<std::string> behind = onnx::ancestors(file, {names[0]});
    const bool areLogits =
        takesIndices(all[0], target) && evidenceOf(file, {names[0]})[0] == Evidence::logits;
    const auto isRelated = [&](const std::string& name) {
      return behind.contains(name) ||
             (areLogits && onnx::ancestors(file, {name}).contains(names[0]));
    };
    if (std::ranges::all_of(suited, isRelated)) return all[0];
  }
  require(suited.size() <= 1,
          "no loss is given, and the target suits each of the outputs {}; name one with "
          "--prediction, or in a loss such as loss=CrossEntropy(\"{}\")",
          quotedList(suited), names[0]);
  return suited.empty() ? all[0] : *std::ranges::find(all, suited[0], &TensorInfo::name);
}

/// Whether the values along an axis of several add up to 1, everywhere.
bool addsUpToOne(const TensorView& target, size_t axis) {
  constexpr double kRounding = 1e-2;  // of shares that were written with few digits
  const Ints& shape = target.shape();
  if (axis == 0 || axis >= shape.size() || shape[axis] < 2) return false;
  const int64_t inner = product(Ints(shape.begin() + axis + 1, shape.end()));
  for (int64_t start = 0; start < target.size(); start += inner * shape[axis]) {
    for (int64_t i = start; i < start + inner; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < shape[axis]; ++k) sum += elementOf<double>(target, i + k * inner);
      if (std::abs(sum - 1) > kRounding) return false;
    }
  }
  return true;
}

}  // namespace

LossChoice::LossChoice(const Task& task, const onnx::File& file, const Feed& batch,
                       const DatasetInfo& info) {
  if (info.ignore_index != CrossEntropyOptions().ignore_index) ignored_ = info.ignore_index;
  const onnx::Names spare = spareArrays(file, batch);
  const std::optional<Preprocessing::Text>& text = info.preprocessing.text;
  isOfText_ = text.has_value();
  if (text ? suitsText(task.loss, text->task, file) : !task.loss.terms().empty()) {
    const onnx::Names own = addedTargets(task.loss, file);
    for (Loss::Term term : task.loss.terms()) {
      auto* name = train::optionOf<std::string>(term, "target");
      if (name != nullptr && own == onnx::Names{*name} && spare.size() == 1) *name = spare[0];
      if (ignored_) train::ignoreIndex(term, *ignored_);
      stored_ = std::move(stored_) + Loss(std::move(term));
    }
    return;
  }
  require(spare.size() == 1,
          "no loss is given, and choosing one takes data with one array beside the model's inputs, "
          "where this has {}; name the target with target=, or give a loss such as "
          "loss=CrossEntropy(\"y\")",
          spare.empty() ? "none" : quotedList(spare));
  target_ = spare[0];
  if (const std::optional<Loss> loss =
          text ? lossForText(text->task, file, target_) : std::nullopt) {
    stored_ = *loss;
    return;
  }
  const TensorView& target = batch.at(target_);
  require(isComputable(target.dtype()), "no loss is given, and '{}' holds {}, which suits none",
          target_, dtype_name(target.dtype()));
  const TensorInfo y = predictionFor(task, file, target);
  tensor_ = y.name;
  evidence_ = evidenceOf(file, {tensor_})[0];
  rank_ = target.shape().size();
  areIndices_ = takesIndices(y, target);
  areLabels_ =
      isInteger(target.dtype()) && (!info.classes.empty() || info.preprocessing.images || text);
  add(batch);
}

bool LossChoice::isOpen() const {
  return stored_.terms().empty() && !areIndices_ && !areLabels_ &&
         !train::isOneOf<MSEOptions>(term());
}

void LossChoice::add(const Feed& batch) {
  if (!isOpen() || !batch.contains(target_)) return;
  const TensorView& target = batch.at(target_);
  for (int64_t i = 0; i < target.size(); ++i) {
    const auto value = elementOf<double>(target, i);
    if (ignored_ && value == static_cast<double>(*ignored_)) continue;
    ruledOut_[binary] |= value != 0 && value != 1;
    ruledOut_[withinUnit] |= value < 0 || value > 1;
  }
  ruledOut_[sharesOnLastAxis] |= !addsUpToOne(target, rank_ - 1);
  ruledOut_[sharesOnSecondAxis] |= !addsUpToOne(target, 1);
}

void LossChoice::confirm(const Feed& batch) {
  if (!isOpen() || !batch.contains(target_) || batch.at(target_).gpu() >= 0) return;
  LossChoice next = *this;
  next.add(batch);
  const std::string_view before = train::nameOf(term()), after = train::nameOf(next.term());
  require(before == after,
          "no loss is given, and the first values of '{}' called for {}, but these call for {}; "
          "begin again with loss={}(\"{}\"), or with the one that you mean",
          target_, before, after, after, tensor_);
}

void LossChoice::addFindings(std::span<const double> findings) {
  for (size_t i = 0; i < findings.size(); ++i) ruledOut_.at(i) |= findings[i] > 0;
}

Loss::Term LossChoice::term() const {
  const bool areShares =
      mayBe(withinUnit) && (mayBe(sharesOnLastAxis) || mayBe(sharesOnSecondAxis));
  const bool areChances = mayBe(withinUnit) && (mayBe(binary) || areProbabilities(evidence_));
  const bool mayBeClasses = !areLabels_ && evidence_ != Evidence::values;
  Loss::Term term{tensor_, MSEOptions{.target = target_}};
  if (areIndices_) {
    term.options = CrossEntropyOptions{.target = target_};
  } else if (mayBeClasses && areShares && evidence_ != Evidence::independent) {
    const std::optional<int64_t> axis = mayBe(sharesOnSecondAxis) ? 1 : -1;
    term.options = CrossEntropyOptions{.target = target_, .axis = rank_ > 2 ? axis : std::nullopt};
  } else if (areLabels_ || (mayBeClasses && areChances)) {
    term.options = BCEWithLogitsOptions{.target = target_};
  } else {
    return term;
  }
  term.holds = holdsFor(term, evidence_);
  if (ignored_) train::ignoreIndex(term, *ignored_);
  return term;
}

Loss LossChoice::loss() const { return stored_.terms().empty() ? Loss(term()) : stored_; }

std::optional<std::string> LossChoice::remark() const {
  if (!stored_.terms().empty() || isOfText_) return std::nullopt;
  return fmt::format(R"(no loss is given, so it is {}("{}", target="{}"))", train::nameOf(term()),
                     tensor_, target_);
}

}  // namespace regrad
