#include "autodiff/reverse.hpp"
#include "ops/ops.hpp"
#include "session/trainer.hpp"
#include "train/joint_moments.hpp"
#include "train/precision.hpp"

// The graphs of a Trainer's programs.

namespace regrad::session {
namespace {

using onnx::Mode;

Values keptValues(const BuildContext& context, const std::vector<Variable>& variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(context.state(variable.key()));
  return values;
}

/// Whether `loss` is just the scalar `value`, which is the tensor `name`.
bool isWholeLoss(const Loss& loss, const std::string& name, Value value) {
  const std::vector<Loss::Term>& terms = loss.terms();
  return terms.size() == 1 && terms[0].tensor == name && terms[0].weight == 1 &&
         std::holds_alternative<std::monostate>(terms[0].options) && value.rank() == 0;
}

Value flagOf(Value x) { return ops::reshape(ops::allFinite(x), {1}); }

/// Whether the float16 products that `anchor` is made of are finite. It may well hold infinities of
/// its own, as masked scores do.
Value flagOfProducts(Value anchor) {
  Value flag = ops::full(anchor.graph(), {1}, 1, DType::boolean);
  std::ignore = nodesBehind({anchor}, [&](const Node& node) {
    const bool isProduct =
        node.is(ops::kMatmul) || node.is(ops::kConv) || node.is(ops::kConvInputGrad);
    if (isProduct && node.dtype() == DType::float16) flag = flag & flagOf(node.output());
    return isProduct;
  });
  return flag;
}

/// The start of Trainer::kFinite. Each of `lists` has a gradient, or none, for each weight.
Value finiteFlags(Value loss, const std::vector<Values>& lists) {
  Values flags = {flagOf(loss)};
  for (size_t i = 0; i < lists[0].size(); ++i) {
    Value flag;
    for (const Values& gradients : lists) {
      if (gradients[i]) flag = flag ? flag & flagOf(gradients[i]) : flagOf(gradients[i]);
    }
    flags.push_back(flag ? flag : flags[0]);
  }
  return ops::concat(flags, 0);
}

}  // namespace

std::optional<std::string> gradientAnchor(const onnx::File& file, const std::string& anchor) {
  const size_t prefix = Grad("").size() - 1;
  if (anchor.size() <= prefix) return std::nullopt;
  std::string tensor = anchor.substr(prefix, anchor.size() - prefix - 1);
  if (Grad(tensor) != anchor) return std::nullopt;
  if (!hasTensor(file, anchor)) return tensor;
  require(!hasTensor(file, tensor),
          "the anchor '{}' may be the model's tensor of that name, or the gradient of '{}'; rename "
          "one of them",
          anchor, tensor);
  return std::nullopt;
}

/// The model on the session's weights. Inference has the precision of the saved model. In training,
/// the loss is this rank's share of that of all ranks' batches.
class Trainer::Forward {
 public:
  Forward(const Trainer& trainer, const BuildContext& context, Mode mode,
          std::set<std::string> tagged = {})
      : context_(context),
        replicas_(mode == Mode::training && trainer.replicas ? &*trainer.replicas : nullptr),
        lowered_(trainer.file, context, loweringOf(trainer, context, mode, std::move(tagged))),
        rounded_(context.graph,
                 mode == Mode::training ? train::precisionNamed(trainer.options.precision)
                                        : DType::float32,
                 context.engine.backend->roundsOperands()) {
    if (replicas_ == nullptr || !trainer.options.sync_batch_norm) return;
    joint_.emplace(context.graph, [this](const std::string& label, Value x) {
      return replicas_->sum(context_, label, x);
    });
  }

  Value tensor(const std::string& name) {
    const Value own = lowered_.tensor(name);
    return rounded_(joint_ ? (*joint_)(own) : own);
  }

  /// Absent where the statistic does not move.
  Value nextStatistic(const std::string& name) {
    const auto next = lowered_.statistics().find(name);
    if (next == lowered_.statistics().end()) return {};
    return rounded_(joint_ ? joint_->running(next->second) : next->second);
  }

  train::LossValues loss(train::LossBuilder& builder) {
    const auto optional = [&](const std::string& name) {
      return context_.feed.contains(name) ? context_.feed.at(name) : Value();
    };
    train::LossValues own = builder.build(
        {[&](const std::string& name) { return tensor(name); }, optional, context_.measure});
    if (replicas_ == nullptr) return own;
    return context_.graph.within(makeOrigin("the loss"), [&] {
      return train::shareOf(own, [&](Value x) { return replicas_->sum(context_, "counts", x); });
    });
  }

 private:
  static onnx::LowerOptions loweringOf(const Trainer& trainer, const BuildContext& context,
                                       Mode mode, std::set<std::string> tagged) {
    onnx::LowerOptions lowering{.mode = mode, .tagged = std::move(tagged)};
    const std::string slot = mode == Mode::inference ? trainer.inferenceSlot() : "weight";
    for (const Variable& weight : trainer.weights) {
      lowering.bindings[weight.name] = weight.toFiled(context.state(weight.key(slot)));
    }
    for (const Variable& statistic : trainer.statistics) {
      lowering.bindings[statistic.name] = statistic.toFiled(context.state(statistic.key()));
    }
    return lowering;
  }

  const BuildContext& context_;
  const Replicas* replicas_;
  LoweredModel lowered_;
  std::optional<train::JointMoments> joint_;
  train::MixedPrecision rounded_;
};

Values Trainer::gradientsOf(const BuildContext& context, Value objective, const Values& wrt) const {
  const Value scale = lossScale.in(context);
  if (!scale) return ops::gradientOf(objective, wrt);
  Values gradients = ops::gradientOf(objective * ops::cast(scale, objective.dtype()), wrt);
  for (Value& g : gradients) {
    const DType wide = g.dtype() == DType::float64 ? g.dtype() : DType::float32;
    g = ops::cast(ops::cast(g, wide) * ops::cast(1 / scale, wide), g.dtype());
  }
  return gradients;
}

/// Absent for the weights that `objective` does not depend on.
Values Trainer::weightGradients(const BuildContext& context, Value objective) const {
  const Values kept = keptValues(context, weights);
  Values gradients = gradientsOf(context, objective, kept);
  const std::vector<bool> used = autodiff::influences(objective, kept);
  for (size_t i = 0; i < kept.size(); ++i) {
    if (!used[i]) gradients[i] = {};
  }
  return gradients;
}

Recipe Trainer::buildStep(const BuildContext& context, bool tallying) {
  const std::vector<std::string> anchors = tallying ? std::vector<std::string>() : options.anchors;
  std::set<std::string> tagged;
  for (const std::string& anchor : anchors) {
    if (const std::optional<std::string> tensor = gradientAnchor(file, anchor))
      tagged.insert(*tensor);
  }
  Forward forward(*this, context, Mode::training, tagged);
  const train::LossValues loss = forward.loss(programs_->loss);

  Recipe recipe;
  recipe.add("loss", loss.loss);
  if (tallying) recipe.add(Outcome::kTally, loss.tally);
  // One sweep serves all gradients.
  std::map<std::string, Value> gradients;
  context.graph.within(makeOrigin("the Grad anchors"), [&] {
    Values wrt;
    for (const std::string& tensor : tagged) {
      wrt.push_back(forward.tensor(tensor));
      require(isFloat(wrt.back().dtype()), "only floating tensors have gradients, and '{}' is {}",
              tensor, dtype_name(wrt.back().dtype()));
    }
    if (!wrt.empty()) wrt = gradientsOf(context, loss.loss, wrt);
    for (size_t i = 0; const std::string& tensor : tagged) gradients[tensor] = wrt[i++];
  });
  Values flags(1);
  for (const std::string& anchor : anchors) {
    const std::optional<std::string> tensor = gradientAnchor(file, anchor);
    context.graph.within(makeOrigin("the anchor " + anchor), [&] {
      const Value value = tensor ? gradients.at(*tensor) : forward.tensor(anchor);
      require(anchor != "loss" || isWholeLoss(options.loss, anchor, value),
              "a step returns its own loss under that name; rename the model's tensor, or fetch "
              "it with run");
      recipe.add(std::string(kUsers) + anchor, value);
      if (lossScale.in(context)) flags.push_back(tensor ? flagOf(value) : flagOfProducts(value));
    });
  }
  context.graph.within(makeOrigin("the optimizer"), [&] {
    flags[0] = addTraining(context, loss, recipe);
    recipe.add(kFinite, ops::concat(flags, 0));
  });
  for (const Variable& statistic : statistics) {
    if (const Value next = forward.nextStatistic(statistic.name)) {
      recipe.computation.updates.push_back(
          {context.state(statistic.key()), statistic.toKept(next)});
    }
  }
  return recipe;
}

Value Trainer::addTraining(const BuildContext& context, const train::LossValues& loss,
                           Recipe& recipe) {
  const std::vector<bool> used = autodiff::influences(loss.loss, keptValues(context, weights));
  std::vector<std::string> idle;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!used[i]) idle.push_back(weights[i].name);
  }
  require(idle.size() < weights.size(), "the loss depends on none of the weights to train");
  if (!idle.empty()) {
    engine.warn("the loss does not depend on these weights, so they stay as they are: " +
                quotedList(idle));
  }

  std::vector<Values> gradients;
  if (accumulator) {
    std::vector<Accumulator::Share> shares;
    shares.reserve(loss.parts.size());
    for (const auto& [part, count, divisor] : loss.parts) {
      shares.push_back({gradients.emplace_back(weightGradients(context, part)), count,
                        divisor ? divisor : count});
    }
    accumulator->addBatch(context, shares, recipe);
  } else {
    addUpdates(context, gradients.emplace_back(weightGradients(context, loss.loss)), recipe);
  }
  return finiteFlags(loss.loss, gradients);
}

void Trainer::addUpdates(const BuildContext& context, const Values& gradients,
                         Recipe& recipe) const {
  replicas ? replicas->addReduction(context, gradients, recipe)
           : updater.addUpdates(context, gradients, recipe);
}

Recipe Trainer::buildSettlement(const BuildContext& context) const {
  const Value own = context.state(Accumulator::kCounts);
  const Value counts = replicas ? replicas->sum(context, "counts", own) : own;
  Recipe recipe;
  addUpdates(context, accumulator->means(context, counts), recipe);
  return recipe;
}

Recipe Trainer::buildGradients(const BuildContext& context) {
  const Value loss = Forward(*this, context, Mode::training).loss(programs_->loss).loss;
  Values gradients = gradientsOf(context, loss, keptValues(context, weights));
  Recipe recipe;
  if (replicas) {
    replicas->addReduction(context, gradients, recipe);
  } else {
    for (size_t i = 0; i < weights.size(); ++i) {
      gradients[i] = weights[i].toFiled(gradients[i]);
      recipe.add(std::string(kUsers) + weights[i].name, gradients[i]);
    }
  }
  if (lossScale.in(context)) recipe.add(kFinite, finiteFlags(loss, {gradients}));
  return recipe;
}

Recipe Trainer::buildApplication(const BuildContext& context) const {
  Values given, gradients;
  for (const Variable& weight : weights) {
    given.push_back(context.feed.contains(weight.name) ? context.feed.at(weight.name) : Value());
    gradients.push_back(given.back() ? weight.toKept(given.back()) : Value());
    if (given.back() && replicas) gradients.back() = gradients.back() / world.size();
  }
  Recipe recipe;
  recipe.add(kFinite, finiteFlags(context.graph.scalar(0, DType::float32), {given}));
  addUpdates(context, gradients, recipe);
  return recipe;
}

Recipe Trainer::buildEvaluation(const BuildContext& context) {
  Recipe recipe;
  recipe.add(Outcome::kTally, Forward(*this, context, Mode::inference).loss(programs_->loss).tally);
  return recipe;
}

Recipe Trainer::buildInference(const BuildContext& context) const {
  Forward forward(*this, context, Mode::inference);
  Recipe recipe;
  for (const TensorInfo& output : file.outputs())
    recipe.add(output.name, forward.tensor(output.name));
  return recipe;
}

}  // namespace regrad::session
