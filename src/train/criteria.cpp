#include "train/criteria.hpp"

#include "ops/ctc.hpp"
#include "ops/ops.hpp"
#include "train/loss_options.hpp"
#include "train/probabilities.hpp"

namespace regrad::train {
namespace {

using namespace ops;

std::string inputNamed(const std::string& name) { return "input '" + name + "'"; }

/// The tensor that a term reads, in at least float32, and the way to its targets.
struct Operands {
  Value y;
  DType filed;
  const LossInputs& inputs;
  Loss::Term::Holds holds;
  /// Whether sigmoids are said to be the probabilities of classes. Otherwise their logits compete.
  bool areSharesOfSigmoids = false;

  bool areProbabilities() const { return holds == Loss::Term::Holds::probabilities; }
  Value logits() const {
    return areProbabilities() ? cast(areSharesOfSigmoids ? logOf(y) : logitsOf(y), y.dtype()) : y;
  }
  Value logOdds() const { return areProbabilities() ? cast(logOddsOf(y), y.dtype()) : y; }
  Value logs(int64_t axis) const {
    if (areProbabilities()) return cast(logOf(y), y.dtype());
    return holds == Loss::Term::Holds::logits && !isLogSoftmax(y) ? logSoftmax(y, axis) : y;
  }

  /// A target of y's shape and type. It may lack a last axis of size 1, or an image's one channel.
  Value shaped(Value target, const std::string& name) const {
    if (target.rank() + 1 == y.rank() && y.dim(-1) == 1) target = unsqueeze(target, {-1});
    if (target.rank() == 3 && y.rank() == 4 && y.dim(1) == 1) target = unsqueeze(target, {1});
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

  /// The weight of each element of a tensor of that shape, if the feed weighs its rows.
  Value weightsOf(const Shape& shape) const {
    const Value given = inputs.optional(kRowWeights);
    if (!given) return {};
    require(!shape.empty(), "sample_weight needs a loss for each row, and this one is a scalar");
    require(isComputable(given.dtype()), "sample_weight holds {}, and not numbers",
            dtype_name(given.dtype()));
    Value weights = expectShape(cast(given, y.dtype()), {shape[0]}, inputNamed(kRowWeights));
    weights = check(weights, (weights >= 0) & ~isInf(weights),
                    "sample_weight holds {}, but weights are finite and at least 0");
    return broadcast(alongAxis(weights, 0, std::ssize(shape)), shape);
  }
};

/// Sums over the elements that count, each times the weight of its row.
class Weighing {
 public:
  Weighing(const Operands& in, const Shape& shape, Value ignored = {})
      : one_(full(in.y.graph(), shape, 1, in.y.dtype())),
        weights_(in.weightsOf(shape)),
        ignored_(ignored) {}

  Value each(Value x) const {
    x = cast(x, one_.dtype());
    if (weights_) x = x * weights_;
    return ignored_ ? select(ignored_, 0, x) : x;
  }
  Value sumOf(Value x) const { return total(each(x)); }
  Value count() const {
    return weights_ || ignored_ ? sumOf(one_) : numberLike(one_, countOf(one_.shape()));
  }

  Totals mean(Value losses) const { return {sumOf(losses), count(), !weights_}; }
  /// The same, where `isRight` says of each element whether it is predicted.
  Totals mean(Value losses, Value isRight) const {
    Totals result = mean(losses);
    result.correct = sumOf(isRight);
    result.labelled = result.count;
    return result;
  }

  /// Of tensors of the elements' shape. Only a matrix keeps its columns apart.
  Comparison elementwise(Value scores, Value targets) const {
    const auto rows = [](Value x) { return x.rank() == 2 ? x : flatten(x, x.rank()); };
    return {rows(scores), rows(targets), rows(each(one_))};
  }
  /// Of logits with their classes last, and indices with an axis of 1 there.
  Comparison byClass(Value logits, Value labels) const {
    return {flatten(logSoftmax(logits, -1), logits.rank() - 1), flatten(labels, labels.rank()),
            flatten(each(one_), one_.rank())};
  }

 private:
  Value one_, weights_, ignored_;
};

Totals totals(std::monostate /*mean*/, const Operands& in) {
  return Weighing(in, in.y.shape()).mean(in.y);
}

// Regression.

template <class Penalty>
Totals regression(const std::string& target, const Operands& in, Penalty penalty) {
  const Value y = in.y, t = in.real(target);
  const Weighing weighing(in, y.shape());
  Totals result = weighing.mean(penalty(y - t));
  result.comparison = [=] { return weighing.elementwise(y, t); };
  return result;
}

Totals totals(const MSEOptions& options, const Operands& in) {
  return regression(options.target, in, [](Value error) { return square(error); });
}

Totals totals(const L1Options& options, const Operands& in) {
  return regression(options.target, in, [](Value error) { return abs(error); });
}

Totals totals(const HuberOptions& options, const Operands& in) {
  return regression(options.target, in, [&](Value error) {
    const Value near = minimum(abs(error), options.delta);
    return 0.5 * square(near) + options.delta * (abs(error) - near);
  });
}

// Distributions.

Totals totals(const BCEWithLogitsOptions& options, const Operands& in) {
  const Value given = in.inputs.tensor(options.target), z = in.logOdds();
  const Value t =
      isFloat(given.dtype()) ? in.real(options.target) : in.shaped(given, options.target);
  const auto weighted = [&](Value x, const std::vector<double>& weight, const std::string& name) {
    if (weight.size() < 2) return weight.empty() ? x : x * weight[0];
    return x * in.perClass(weight, x.rank() > 0 ? x.dim(-1) : 1, name);
  };
  const Value each =
      (1 - t) * softplus(z) + weighted(t, options.pos_weight, "pos_weight") * softplus(-z);
  const Weighing weighing(in, z.shape(),
                          options.ignore_index ? equal(t, *options.ignore_index) : Value());
  Totals result = weighing.mean(weighted(each, options.weight, "weight"), equal(z > 0, t > 0.5));
  result.comparison = [=] { return weighing.elementwise(z, t); };
  return result;
}

Totals totals(const KLDivOptions& options, const Operands& in) {
  const Value t = in.real(options.target);
  const Value p = options.log_target ? exp(t) : t;
  const Value isZero = equal(p, 0);
  const Value logs = options.log_target ? t : log(select(isZero, 1, t));
  Totals result = Weighing(in, t.shape()).mean(p * select(isZero, 0, logs - in.logs(-1)));
  if (options.reduction == "batchmean" && t.rank() > 0)
    result.count = Weighing(in, {t.dim(0)}).count();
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
    const Value read = std::same_as<Options, NLLOptions> ? in.logs(*options.axis) : in.logits();
    scores = moveAxis(read, *options.axis, -1);
    readLabels(target, inputNamed(options.target), options.ignore_index);
    if (!options.weight.empty())
      classWeights_ = in.perClass(options.weight, scores.dim(-1), "weight");
  }

  /// A loss for each label, times the weight of its class.
  Value byLabel(Value each) const { return classWeights_ ? each * labelWeights() : each; }
  /// The same for a loss for each class.
  Value byClass(Value each) const { return classWeights_ ? each * classWeights_ : each; }

  Totals totalsOf(Value each) const {
    const Weighing weighing(in_, labels.shape(), ignored_);
    Totals result = weighing.mean(each, isPredicted());
    if (classWeights_) {
      result.count = weighing.sumOf(labelWeights());
      result.isCountWhole = false;
    }
    result.comparison = [weighing, z = scores, t = labels] { return weighing.byClass(z, t); };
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
  const Value z = in.logits(), likeliest = argMax(p, axis);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    p = p * (1 - smoothing) + smoothing / numberLike(p, p.dim(axis));
  }
  if (!options.weight.empty()) {
    p = p * alongAxis(in.perClass(options.weight, p.dim(axis), "weight"), axis, p.rank());
  }
  // A class that is masked with -inf, and has no probability, adds nothing.
  const Value each = -sum(select(equal(p, 0), 0, p * logSoftmax(z, axis)), {axis});
  const Weighing weighing(in, each.shape());
  Totals result = weighing.mean(each, equal(argMax(z, axis), likeliest));
  result.comparison = [=] { return weighing.byClass(moveAxis(z, axis, -1), likeliest); };
  return result;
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

Totals totals(const ContrastiveOptions& options, const Operands& in) {
  require(in.y.rank() == 2, "embeddings need the shape [rows, size], not {}",
          toString(in.y.shape()));
  CrossEntropyOptions entropy{.target = options.target, .axis = 1};
  const Value matches =
      expectShape(in.integers(options.target), {in.y.dim(0)}, inputNamed(options.target));
  const Value isCandidate = equal(matches, entropy.ignore_index);
  const Value valid = clamp(matches, 0, matches.graph().scalar(matches.dim(0)) - 1);
  const Value isAnchor =
      check(~isCandidate, isCandidate | take(isCandidate, valid, 0),
            "an anchor's match in " + inputNamed(options.target) + " is itself an anchor");
  const Value unit = in.y / sqrt(maximum(sum(square(in.y), {1}), 1e-24));
  const Value cosines = matmul(unit, transpose(unit, {1, 0}));
  const Value scores = select(unsqueeze(isAnchor, {0}), -1e30, cosines * options.scale);
  Totals result = totals(entropy, {scores, in.filed, in.inputs, Loss::Term::Holds::logits});
  result.comparison = nullptr;  // the classes are the rows of one batch
  return result;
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
  const Value logs = options.batch_first ? transpose(in.logs(-1), {1, 0, 2}) : in.logs(-1);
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
  return Weighing(in, each.shape()).mean(each);
}

}  // namespace

Compared comparedBy(const Loss::Term& term) {
  if (isOneOf<CrossEntropyOptions, NLLOptions>(term)) return Compared::classes;
  if (isOneOf<BCEWithLogitsOptions>(term)) return Compared::truths;
  return isOneOf<MSEOptions, L1Options, HuberOptions>(term) ? Compared::values : Compared::nothing;
}

bool takesLogarithms(const Loss::Term& term) {
  return !isOneOf<std::monostate, ContrastiveOptions>(term) && comparedBy(term) != Compared::values;
}

Totals totalsOf(Loss::Term& term, const LossInputs& inputs) {
  using enum Loss::Term::Holds;
  const Value filed = inputs.tensor(term.tensor);
  require(isFloat(filed.dtype()), "a loss needs a floating tensor, not {}",
          dtype_name(filed.dtype()));
  const Value y = filed.dtype() == DType::float64 ? filed : cast(filed, DType::float32);
  Operands operands{y, filed.dtype(), inputs, term.holds};
  if (takesLogarithms(term) && probabilitiesIn(y) != Probabilities::none) {
    operands.holds = probabilities;
    operands.areSharesOfSigmoids =
        term.holds == probabilities && probabilitiesIn(y) == Probabilities::independent;
  } else if (term.holds == unstated && isOneOf<CTCOptions>(term) && isLinear(y)) {
    operands.holds = logits;  // it has no minimum unless each frame is normalised
  }
  return std::visit([&](auto& options) { return totals(options, operands); }, term.options);
}

}  // namespace regrad::train
