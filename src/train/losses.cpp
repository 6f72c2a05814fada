#include "train/losses.hpp"

#include <cmath>

#include "ops/ops.hpp"
#include "regrad/training.hpp"
#include "train/loss_options.hpp"
#include "train/probabilities.hpp"

namespace regrad {
namespace train {
namespace {

using namespace ops;

/// The options that all terms but a plain mean have.
struct Shared {
  std::optional<std::string> target{};
  std::string reduction = "mean";
};

Shared sharedOf(const Loss::Term& term) {
  const auto read = [](const auto& options) {
    if constexpr (requires { options.target; }) return Shared{options.target, options.reduction};
    return Shared();
  };
  return std::visit(read, term.options);
}

void requireWeights(std::string_view name, const std::vector<double>& weights) {
  for (const double weight : weights) {
    require(weight >= 0 && std::isfinite(weight), "{} must hold finite numbers, at least 0, not {}",
            name, weight);
  }
}

template <class Options>
void checkOptions(const Options& o) {
  if constexpr (requires { o.reduction; }) {
    constexpr bool kHasBatchMean = std::same_as<Options, KLDivOptions>;
    require(o.reduction == "mean" || o.reduction == "sum" ||
                (kHasBatchMean && o.reduction == "batchmean"),
            "reduction must be 'mean'{} or 'sum', not '{}'", kHasBatchMean ? ", 'batchmean'" : "",
            o.reduction);
  }
  if constexpr (requires { o.weight; }) requireWeights("weight", o.weight);
  if constexpr (requires { o.pos_weight; }) requireWeights("pos_weight", o.pos_weight);
  if constexpr (requires { o.delta; }) {
    require(o.delta > 0 && std::isfinite(o.delta), "delta must be above 0, not {}", o.delta);
  }
  if constexpr (requires { o.scale; }) {
    require(o.scale > 0 && std::isfinite(o.scale), "scale must be above 0, not {}", o.scale);
  }
  if constexpr (requires { o.label_smoothing; }) {
    require(o.label_smoothing >= 0 && o.label_smoothing <= 1,
            "label_smoothing must be from 0 to 1, not {}", o.label_smoothing);
  }
}

/// A batch whose labels are all ignored has a loss of 0.
Value divisorOf(const Totals& totals) {
  return totals.isCountWhole ? maximum(totals.count, 1) : select(totals.count > 0, totals.count, 1);
}

}  // namespace

LossValues shareOf(LossValues own, FunctionRef<Value(Value)> addUp) {
  Values counts;
  for (const LossValues::Part& part : own.parts) {
    if (part.count) counts.push_back(reshape(cast(part.count, DType::float64), {1}));
  }
  if (counts.empty()) return own;
  const Value totals = addUp(concat(counts, 0));
  const auto divisor = [](Value count) { return reshape(select(count > 0, count, 1), {}); };
  own.loss = {};
  for (int64_t i = 0; LossValues::Part & part : own.parts) {
    if (part.count) {
      part.divisor = divisor(sliceAxis(totals, 0, i, 1));
      part.loss = part.loss * cast(divisor(counts[i++]) / part.divisor, part.loss.dtype());
    }
    own.loss = own.loss ? own.loss + cast(part.loss, own.loss.dtype()) : part.loss;
  }
  return own;
}

std::string_view nameOf(const Loss::Term& term) {
  for (const auto& [name, flag, defaults] : detail::named_losses()) {
    if (!flag.empty() && defaults.index() == term.options.index()) return name;
  }
  return "the mean";
}

std::optional<std::string> remarkOn(const Loss::Term& term, Value y,
                                    const std::optional<std::string>& logits) {
  if (term.holds != Loss::Term::Holds::unstated || !takesLogarithms(term)) return std::nullopt;
  if (isOneOf<NLLOptions, KLDivOptions>(term) && isLinear(y)) {
    return fmt::format(
        "'{}' comes straight from a layer, and {} takes it for the logarithms of probabilities; "
        "CrossEntropy takes logits",
        term.tensor, nameOf(term));
  }
  if (probabilitiesIn(y) == Probabilities::none) return std::nullopt;
  const bool takesLogits = isOneOf<CrossEntropyOptions, BCEWithLogitsOptions>(term);
  return fmt::format(
      "'{}' is the result of a Softmax or Sigmoid, and {} takes {}, so it reads {} instead",
      term.tensor, nameOf(term), takesLogits ? "logits" : "logarithms",
      takesLogits && logits ? "'" + *logits + "'" : "those");
}

Compared comparedBy(const Loss& loss) {
  for (const Loss::Term& term : loss.terms()) {
    if (comparedBy(term) != Compared::nothing) return comparedBy(term);
  }
  return Compared::nothing;
}

LossBuilder::LossBuilder(const Loss& loss) : terms_(loss.terms()), targets_(loss.targets()) {
  for (const Loss::Term& term : terms_) {
    require(std::isfinite(term.weight), "a loss is scaled by {}", term.weight);
    std::visit([](const auto& options) { checkOptions(options); }, term.options);
  }
}

Loss LossBuilder::loss() const {
  Loss whole;
  for (const Loss::Term& term : terms_) whole = std::move(whole) + Loss(term);
  return whole;
}

std::vector<std::string> LossBuilder::optionalTargets() const {
  std::vector<std::string> names;
  for (const Loss::Term& term : terms_) {
    if (const auto* ctc = std::get_if<CTCOptions>(&term.options)) {
      names.insert(names.end(), {ctc->input_lengths, ctc->target_lengths});
    }
  }
  return names;
}

// The tally holds each term's sum and count, then the correct and all labels.
LossValues LossBuilder::build(const LossInputs& inputs) {
  Graph& graph = inputs.tensor(terms_[0].tensor).graph();
  const auto entry = [](Value scalar) { return reshape(cast(scalar, DType::float64), {1}); };
  LossValues values;
  Values tally;
  Value correct = entry(graph.scalar(0));
  Value labelled = correct;
  for (Loss::Term& term : terms_) {
    graph.within(makeOrigin(fmt::format("{} of '{}'", nameOf(term), term.tensor)), [&] {
      const Totals totals = totalsOf(term, inputs);
      const bool isSum = sharedOf(term).reduction == "sum";
      Value part = isSum ? totals.sum : totals.sum / divisorOf(totals);
      if (term.weight != 1) part = part * term.weight;
      values.parts.push_back({part, isSum ? Value() : totals.count});
      values.loss = values.loss ? values.loss + cast(part, values.loss.dtype()) : part;
      tally.insert(tally.end(), {entry(totals.sum), entry(isSum ? graph.scalar(0) : totals.count)});
      if (!values.comparison) values.comparison = totals.comparison;
      if (!totals.correct) return;
      correct = correct + entry(totals.correct);
      labelled = labelled + entry(totals.labelled);
    });
  }
  tally.insert(tally.end(), {correct, labelled});
  values.tally = concat(tally, 0);
  return values;
}

std::map<std::string, double> LossBuilder::summarize(std::span<const double> tally) const {
  require(tally.size() == 2 * terms_.size() + 2, "the run was begun with another loss");
  std::map<std::string, double> metrics;
  bool counts = false;
  for (const Loss::Term& term : terms_) {
    metrics["loss"] += term.weight * tally[0] / (tally[1] > 0 ? tally[1] : 1);
    counts = counts || tally[1] > 0 || sharedOf(term).reduction == "sum";
    tally = tally.subspan(2);
  }
  if (!counts) metrics["loss"] = NAN;
  if (tally[1] > 0) metrics["accuracy"] = tally[0] / tally[1];
  return metrics;
}

}  // namespace train

std::vector<std::string> Loss::targets() const {
  std::vector<std::string> names;
  for (const Term& term : terms_) {
    const std::optional<std::string> name = train::sharedOf(term).target;
    if (name && std::ranges::count(names, *name) == 0) names.push_back(*name);
  }
  return names;
}

Loss CrossEntropy(const std::string& logits, const CrossEntropyOptions& options) {
  return Loss(Loss::Term{logits, options});
}
Loss NLL(const std::string& log_probs, const NLLOptions& options) {
  return Loss(Loss::Term{log_probs, options});
}
Loss MSE(const std::string& prediction, const MSEOptions& options) {
  return Loss(Loss::Term{prediction, options});
}
Loss L1(const std::string& prediction, const L1Options& options) {
  return Loss(Loss::Term{prediction, options});
}
Loss Huber(const std::string& prediction, const HuberOptions& options) {
  return Loss(Loss::Term{prediction, options});
}
Loss BCEWithLogits(const std::string& logits, const BCEWithLogitsOptions& options) {
  return Loss(Loss::Term{logits, options});
}
Loss KLDiv(const std::string& log_probs, const KLDivOptions& options) {
  return Loss(Loss::Term{log_probs, options});
}
Loss CTC(const std::string& log_probs, const CTCOptions& options) {
  return Loss(Loss::Term{log_probs, options});
}
Loss Contrastive(const std::string& embeddings, const ContrastiveOptions& options) {
  return Loss(Loss::Term{embeddings, options});
}

}  // namespace regrad
