#include "train/criteria.hpp"

#include "ops/ctc.hpp"
#include "ops/ops.hpp"

namespace regrad::train {
namespace {

using namespace ops;

std::string inputNamed(const std::string& name) { return "input '" + name + "'"; }

/// The tensor that a term reads, in at least float32, and the way to its targets.
struct Operands {
  Value y;
  DType filed;
  const LossInputs& inputs;

  /// A target of y's shape and type. It may lack a last axis of size 1.
  Value shaped(Value target, const std::string& name) const {
    if (target.rank() + 1 == y.rank() && y.dim(-1) == 1) target = unsqueeze(target, {-1});
    return cast(expectShape(target, y.shape(), inputNamed(name)), y.dtype());
  }

  Value real(const std::string& name) const {
    const Value target = inputs.tensor(name);
    if (target.dtype() != filed && target.dtype() != y.dtype()) {
      fail("input '{}' has type {}, but {} is expected", name, dtype_name(target.dtype()),
           dtype_name(filed));
    }
    return shaped(target, name);
  }

  Value integers(const std::string& name) const {
    const Value target = inputs.tensor(name);
    require(isInteger(target.dtype()), "input '{}' has type {}, but integers are expected", name,
            dtype_name(target.dtype()));
    return cast(target, DType::int64);
  }

  /// An option that holds a number for each class, as a vector.
  Value perClass(const std::vector<double>& numbers, Dim classes, const std::string& name) const {
    const Tensor list = Tensor::copy_of({numbers.data(), {std::ssize(numbers)}});
    return expectShape(cast(y.graph().constant(list), y.dtype()), {classes}, name);
  }

  Value howMany(Value truths) const { return total(cast(truths, y.dtype())); }
};

Totals meanOf(Value each) { return {total(each), numberLike(each, countOf(each.shape()))}; }

Totals totals(std::monostate /*mean*/, const Operands& in) { return meanOf(in.y); }

// Regression.

Totals totals(const MSEOptions& options, const Operands& in) {
  return meanOf(square(in.y - in.real(options.target)));
}

Totals totals(const L1Options& options, const Operands& in) {
  return meanOf(abs(in.y - in.real(options.target)));
}

Totals totals(const HuberOptions& options, const Operands& in) {
  const Value distance = abs(in.y - in.real(options.target));
  const Value near = minimum(distance, options.delta);
  return meanOf(0.5 * square(near) + options.delta * (distance - near));
}

// Distributions.

/// log(1 + exp(x)). At 0 the maximum passes half the gradient and the rest none, which is exact.
Value softplus(Value x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

Totals totals(const BCEWithLogitsOptions& options, const Operands& in) {
  const Value given = in.inputs.tensor(options.target);
  const Value t =
      isFloat(given.dtype()) ? in.real(options.target) : in.shaped(given, options.target);
  const auto weighted = [&](Value x, const std::vector<double>& weight, const std::string& name) {
    if (weight.size() < 2) return weight.empty() ? x : x * weight[0];
    return x * in.perClass(weight, x.rank() > 0 ? x.dim(-1) : 1, name);
  };
  const Value each =
      (1 - t) * softplus(in.y) + weighted(t, options.pos_weight, "pos_weight") * softplus(-in.y);
  Totals result = meanOf(weighted(each, options.weight, "weight"));
  result.correct = in.howMany(equal(in.y > 0, t > 0.5));
  result.labelled = result.count;
  return result;
}

Totals totals(const KLDivOptions& options, const Operands& in) {
  const Value t = in.real(options.target);
  const Value p = options.log_target ? exp(t) : t;
  const Value isZero = equal(p, 0);
  const Value logs = options.log_target ? t : log(select(isZero, 1, t));
  Totals result = meanOf(p * select(isZero, 0, logs - in.y));
  if (options.reduction == "batchmean" && t.rank() > 0) result.count = numberLike(t, t.dim(0));
  return result;
}

// Classes.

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

/// Scores with their classes on the last axis, and checked class indices with an axis of 1 there.
class Labelled {
 public:
  template <class Options>
  Labelled(Options& options, const Operands& in) : in_(in) {
    const Value target = in.integers(options.target);
    if (!options.axis) {
      options.axis = classAxis(in.inputs.measure(in.y.shape()), in.inputs.measure(target.shape()),
                               options.target);
    }
    scores = moveAxis(in.y, *options.axis, -1);
    readLabels(target, inputNamed(options.target), options.ignore_index);
    if (!options.weight.empty())
      classWeights_ = in.perClass(options.weight, scores.dim(-1), "weight");
  }

  /// A loss for each label, times the weight of its class.
  Value byLabel(Value each) const { return classWeights_ ? each * labelWeights() : each; }
  /// The same for a loss for each class.
  Value byClass(Value each) const { return classWeights_ ? each * classWeights_ : each; }

  Totals totalsOf(Value each) const {
    Totals result{total(select(ignored_, 0, each)), in_.howMany(~ignored_), !classWeights_};
    result.labelled = result.count;
    result.correct = in_.howMany(isPredicted() & ~ignored_);
    if (classWeights_) result.count = total(select(ignored_, 0, labelWeights()));
    return result;
  }

  Value scores;
  Value labels;

 private:
  void readLabels(Value target, const std::string& what, int64_t ignoreIndex) {
    Graph& graph = scores.graph();
    const Shape rows = subShape(scores.shape(), 0, scores.rank() - 1);
    const Value given = unsqueeze(expectShape(target, rows, what), {-1});
    const Dim classes = scores.dim(-1);
    ignored_ = equal(given, graph.scalar(ignoreIndex));
    const Value kept = select(ignored_, 0, given);
    const std::string range =
        classes.isStatic() ? fmt::format("0 to {}", classes.get() - 1) : "0 to the last class";
    labels = check(
        kept, (kept >= 0) & (kept < graph.scalar(classes)),
        fmt::format("the label {{}} in {} is out of range: labels are {}, or {} to be ignored",
                    what, range, ignoreIndex));
  }

  Value labelWeights() const { return take(classWeights_, labels, 0); }

  /// Whether the label is the first greatest score. Counting its rivals takes one fused pass.
  Value isPredicted() const {
    const Value own = gather(scores, labels, -1);
    const Value classes = iota(scores.graph(), scores.dim(-1));
    const Value earlier = cast(classes, own.dtype()) < cast(labels, own.dtype());
    const Value rivals = ~select(earlier, scores < own, scores <= own);
    return equal(sum(cast(rivals, own.dtype()), {-1}), 0);
  }

  const Operands& in_;
  Value ignored_;
  Value classWeights_;
};

Totals againstProbabilities(const CrossEntropyOptions& options, const Operands& in) {
  const Value given = in.inputs.tensor(options.target);
  if (given.rank() != in.y.rank()) {
    fail(
        "input '{}' has type {}, but class indices are integers, and probabilities have the shape "
        "of the logits, {}",
        options.target, dtype_name(given.dtype()), toString(in.y.shape()));
  }
  Value p = in.real(options.target);
  if (!options.axis && p.rank() > 2) {
    fail("with probabilities of shape {} the class axis is ambiguous; give axis=",
         toString(p.shape()));
  }
  const int64_t axis = normalizeAxis(options.axis.value_or(-1), p.rank());
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    p = p * (1 - smoothing) + smoothing / numberLike(p, p.dim(axis));
  }
  if (!options.weight.empty()) {
    p = p * alongAxis(in.perClass(options.weight, p.dim(axis), "weight"), axis, p.rank());
  }
  // A class that is masked with -inf, and has no probability, adds nothing.
  return meanOf(-sum(select(equal(p, 0), 0, p * logSoftmax(in.y, axis)), {axis}));
}

Totals totals(CrossEntropyOptions& options, const Operands& in) {
  require(in.y.rank() > 0, "logits need a class axis, and these are a scalar");
  if (!isInteger(in.inputs.tensor(options.target).dtype()))
    return againstProbabilities(options, in);
  const Labelled rows(options, in);
  Value each = rows.byLabel(crossEntropy(rows.scores, rows.labels));
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    each =
        each * (1 - smoothing) - mean(rows.byClass(logSoftmax(rows.scores, -1)), {-1}) * smoothing;
  }
  return rows.totalsOf(each);
}

Totals totals(NLLOptions& options, const Operands& in) {
  require(in.y.rank() > 0, "log-probabilities need a class axis, and these are a scalar");
  const Labelled rows(options, in);
  return rows.totalsOf(rows.byLabel(-gather(rows.scores, rows.labels, -1)));
}

// Sequences.

/// Labels that lie end to end, as a row for each of `lengths`. Whatever follows a row pads it.
Value inRows(Value labels, Value lengths, const std::string& name) {
  Graph& graph = labels.graph();
  const Value size = graph.scalar(labels.dim(0));
  lengths = check(lengths, broadcast(equal(total(lengths), size), lengths.shape()),
                  "the lengths of the targets do not add up to the size of " + inputNamed(name));
  const Value places = unsqueeze(cumSum(lengths, 0, true), {1}) + iota(graph, labels.dim(0), 1, 2);
  return take(labels, clamp(places, 0, size - 1), 0);
}

Totals totals(const CTCOptions& options, const Operands& in) {
  require(in.y.rank() == 3, "log-probabilities need three axes, of time, batch and classes, not {}",
          toString(in.y.shape()));
  const Value logs = options.batch_first ? transpose(in.y, {1, 0, 2}) : in.y;
  Value labels = in.integers(options.target);
  Value frames = in.inputs.optional(options.input_lengths);
  Value lengths = in.inputs.optional(options.target_lengths);
  if (labels.rank() == 1 && lengths) labels = inRows(labels, lengths, options.target);
  require(labels.rank() == 2, "input '{}' has shape {}, but [batch, length] is expected",
          options.target, toString(labels.shape()));
  if (!frames) frames = broadcast(logs.graph().scalar(logs.dim(0)), {logs.dim(1)});
  if (!lengths) {
    const Value counts = (labels >= 0) & ~equal(labels, options.blank);
    lengths = squeeze(sum(cast(counts, DType::int64), {1}), {1});
  }
  Value each = ctcLoss(logs, labels, frames, lengths, options.blank);
  if (options.zero_infinity) each = select(isInf(each), 0, each);
  if (options.reduction == "mean") each = each / maximum(cast(lengths, each.dtype()), 1);
  return meanOf(each);
}

}  // namespace

Totals totalsOf(Loss::Term& term, const LossInputs& inputs) {
  const Value filed = inputs.tensor(term.tensor);
  require(isFloat(filed.dtype()), "a loss needs a floating tensor, not {}",
          dtype_name(filed.dtype()));
  const Value y = filed.dtype() == DType::float64 ? filed : cast(filed, DType::float32);
  const Operands operands{y, filed.dtype(), inputs};
  return std::visit([&](auto& options) { return totals(options, operands); }, term.options);
}

}  // namespace regrad::train
