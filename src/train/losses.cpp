#include "train/losses.hpp"

#include <cmath>

#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

/// A term before its reduction. All are scalars.
struct Totals {
  Value sum;
  Value count;
  Value correct{};  ///< with class indices, how many are those of the greatest logit
};

template <class Field>
auto optionOf(const Loss::Term& term, Field field) -> std::optional<std::string> {
  if (const auto* options = std::get_if<CrossEntropyOptions>(&term.options)) return field(*options);
  if (const auto* options = std::get_if<MSEOptions>(&term.options)) return field(*options);
  return std::nullopt;
}

std::optional<std::string> targetOf(const Loss::Term& term) {
  return optionOf(term, [](const auto& options) { return options.target; });
}

std::string reductionOf(const Loss::Term& term) {
  return optionOf(term, [](const auto& options) { return options.reduction; }).value_or("mean");
}

Totals totalsOf(Value each) { return {total(each), numberLike(each, countOf(each.shape()))}; }

/// A target of real numbers, which must be like the tensor `y` that it is compared with.
Value realTarget(Value target, Value y, DType filed, const std::string& name) {
  if (target.dtype() != filed && target.dtype() != y.dtype()) {
    fail("input '{}' has type {}, but {} is expected", name, dtype_name(target.dtype()),
         dtype_name(filed));
  }
  return cast(expectShape(target, y.shape(), "input '" + name + "'"), y.dtype());
}

/// The axis of the logits that the class indices lack.
int64_t classAxis(const Ints& logits, const Ints& labels, const std::string& name) {
  const int64_t rank = std::ssize(logits);
  Ints candidates;
  for (int64_t axis = 0; axis < rank; ++axis) {
    Ints others = logits;
    others.erase(others.begin() + axis);
    if (others == labels) candidates.push_back(axis);
  }
  // The first axis of a batch is never its classes.
  if (rank > 1) std::erase(candidates, 0);
  if (candidates.empty()) {
    fail(
        "input '{}' has shape {}, but class indices need the shape of the logits, {}, without the "
        "class axis",
        name, toString(labels), toString(logits));
  }
  if (candidates.size() > 1) {
    fail("the classes of logits {} with labels {} could be on any of the axes {}; give axis=",
         toString(logits), toString(labels), toString(candidates));
  }
  return candidates[0];
}

Totals againstProbabilities(Value logits, Value target, const CrossEntropyOptions& options) {
  if (!options.axis && logits.rank() > 2) {
    fail("with probabilities of shape {} the class axis is ambiguous; give axis=",
         toString(logits.shape()));
  }
  const int64_t axis = options.axis.value_or(-1);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    target = target * (1 - smoothing) + smoothing / numberLike(target, target.dim(axis));
  }
  // A class that is masked with -inf, and has no probability, adds nothing.
  const Value logs = logSoftmax(logits, axis);
  return totalsOf(-sum(select(equal(target, 0), 0, target * logs), {axis}));
}

Totals againstIndices(Value logits, Value target, const CrossEntropyOptions& options) {
  Graph& graph = logits.graph();
  logits = moveAxis(logits, *options.axis, -1);
  const std::string what = "input '" + options.target + "'";
  const Shape rows = subShape(logits.shape(), 0, logits.rank() - 1);
  const Value given = unsqueeze(cast(expectShape(target, rows, what), DType::int64), {-1});

  const Dim classes = logits.dim(-1);
  const Value ignored = equal(given, graph.scalar(options.ignore_index));
  const Value kept = select(ignored, 0, given);
  const std::string range =
      classes.isStatic() ? fmt::format("0 to {}", classes.get() - 1) : "0 to the last class";
  const Value labels =
      check(kept, (kept >= 0) & (kept < graph.scalar(classes)),
            fmt::format("the label {{}} in {} is out of range: labels are {}, or {} to be ignored",
                        what, range, options.ignore_index));

  Value each = crossEntropy(logits, labels);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    each = each * (1 - smoothing) - mean(logSoftmax(logits, -1), {-1}) * smoothing;
  }
  const auto howMany = [&](Value truths) { return total(cast(truths, logits.dtype())); };
  return {total(select(ignored, 0, each)), howMany(~ignored),
          howMany(equal(argMax(logits, -1), labels) & ~ignored)};
}

Totals termTotals(Loss::Term& term, const LossBuilder::Lookup& tensor,
                  const LossBuilder::Measure& measure) {
  const Value filed = tensor(term.tensor);
  require(isFloat(filed.dtype()), "a loss needs a floating tensor, not {}",
          dtype_name(filed.dtype()));
  const Value y = filed.dtype() == DType::float64 ? filed : cast(filed, DType::float32);
  const std::optional<std::string> name = targetOf(term);
  if (!name) return totalsOf(y);

  const Value target = tensor(*name);
  auto* options = std::get_if<CrossEntropyOptions>(&term.options);
  if (options == nullptr) return totalsOf(square(y - realTarget(target, y, filed.dtype(), *name)));
  require(y.rank() > 0, "logits need a class axis, and these are a scalar");
  if (isInteger(target.dtype())) {
    if (!options->axis)
      options->axis = classAxis(measure(y.shape()), measure(target.shape()), *name);
    return againstIndices(y, target, *options);
  }
  if (target.rank() != y.rank()) {
    fail(
        "input '{}' has type {}, but class indices are integers, and probabilities have the shape "
        "of "
        "the logits, {}",
        *name, dtype_name(target.dtype()), toString(y.shape()));
  }
  return againstProbabilities(y, realTarget(target, y, filed.dtype(), *name), *options);
}

Origin originOf(const Loss::Term& term) {
  constexpr std::array kNames = {"the mean", "CrossEntropy", "MSE"};
  return makeOrigin(fmt::format("{} of '{}'", kNames.at(term.options.index()), term.tensor));
}

}  // namespace

LossBuilder::LossBuilder(std::vector<Loss::Term> terms) : terms_(std::move(terms)) {
  require(!terms_.empty(), "training needs a loss, such as CrossEntropy(\"y\")");
  for (const Loss::Term& term : terms_) {
    const std::string reduction = reductionOf(term);
    require(reduction == "mean" || reduction == "sum",
            "reduction must be 'mean' or 'sum', not '{}'", reduction);
    require(std::isfinite(term.weight), "a loss is scaled by {}", term.weight);
    if (const auto* options = std::get_if<CrossEntropyOptions>(&term.options)) {
      require(options->label_smoothing >= 0 && options->label_smoothing <= 1,
              "label_smoothing must be from 0 to 1, not {}", options->label_smoothing);
    }
  }
}

std::vector<std::string> LossBuilder::targets() const {
  std::vector<std::string> names;
  for (const Loss::Term& term : terms_) {
    const std::optional<std::string> name = targetOf(term);
    if (name && std::ranges::count(names, *name) == 0) names.push_back(*name);
  }
  return names;
}

// The tally holds each term's sum and count, then the correct and all class indices.
LossValues LossBuilder::build(const Lookup& tensor, const Measure& measure) {
  Graph& graph = tensor(terms_[0].tensor).graph();
  const auto entry = [](Value scalar) { return reshape(cast(scalar, DType::float64), {1}); };
  Value loss;
  Values tally;
  Value correct = entry(graph.scalar(0));
  Value labelled = correct;
  for (Loss::Term& term : terms_) {
    graph.within(originOf(term), [&] {
      const Totals totals = termTotals(term, tensor, measure);
      // A batch whose labels are all ignored has a loss of 0.
      Value part = reductionOf(term) == "sum" ? totals.sum : totals.sum / maximum(totals.count, 1);
      if (term.weight != 1) part = part * term.weight;
      loss = loss ? loss + cast(part, loss.dtype()) : part;
      tally.insert(tally.end(), {entry(totals.sum), entry(totals.count)});
      if (!totals.correct) return;
      correct = correct + entry(totals.correct);
      labelled = labelled + entry(totals.count);
    });
  }
  tally.insert(tally.end(), {correct, labelled});
  return {loss, concat(tally, 0)};
}

std::map<std::string, double> LossBuilder::summarize(std::span<const double> tally) const {
  std::map<std::string, double> metrics;
  for (const Loss::Term& term : terms_) {
    const double count = reductionOf(term) == "sum" ? 1 : std::max(tally[1], 1.0);
    metrics["loss"] += term.weight * tally[0] / count;
    tally = tally.subspan(2);
  }
  if (tally[1] > 0) metrics["accuracy"] = tally[0] / tally[1];
  return metrics;
}

}  // namespace regrad::train
