#include "trainer/training_graphs.hpp"

#include "autodiff/reverse.hpp"
#include "model/lowered_model.hpp"
#include "ops/containers.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "runtime/pullback.hpp"
#include "train/joint_moments.hpp"
#include "train/precision.hpp"
#include "train/row_losses.hpp"

namespace regrad {
namespace {

using onnx::Mode;

Values keptValues(const TraceContext& context, const std::vector<Variable>& variables) {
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

/// The start of kFinite. Each of `lists` has a gradient, or none, for each weight.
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

/// The model on the session's weights, or on those that are fed. Inference has the precision of the
/// saved model. In training, the loss is this rank's share of that of all ranks' batches.
class Forward {
 public:
  Forward(const TrainingState& state, const TraceContext& context, Mode mode,
          std::set<std::string> tagged = {})
      : Forward(state, context, {.mode = mode, .tagged = std::move(tagged)},
                mode == Mode::inference ? state.inferenceSlot() : "weight") {}

  Forward(const TrainingState& state, const TraceContext& context,
          const onnx::LowerOptions& lowering, const std::string& slot)
      : file_(state.model.file()),
        context_(context),
        ranks_(lowering.mode == Mode::training && state.world.size() > 1 ? state.sink.get()
                                                                         : nullptr),
        lowered_(state.model.file(), context, withVariables(state, context, lowering, slot)),
        rounded_(context.graph,
                 lowering.mode == Mode::training ? train::precisionNamed(state.options.precision)
                                                 : DType::float32,
                 context.runtime.backend->capabilities().marksMixedPrecision) {
    if (ranks_ == nullptr || !state.options.sync_batch_norm) return;
    joint_.emplace(context.graph, [this](const std::string& label, Value x) {
      return ranks_->sum(context_, label, x);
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
    train::LossValues own =
        buildLoss(builder, file_, context_, [&](const std::string& name) { return tensor(name); });
    if (ranks_ == nullptr) return own;
    return context_.graph.within(makeOrigin("the loss"), [&] {
      return train::shareOf(own, [&](Value x) { return ranks_->sum(context_, "counts", x); });
    });
  }

 private:
  static onnx::LowerOptions withVariables(const TrainingState& state, const TraceContext& context,
                                          onnx::LowerOptions lowering, const std::string& slot) {
    const auto bind = [&](const Variable& variable, const std::string& key) {
      if (!context.feed.contains(variable.name))
        lowering.bindings[variable.name] = variable.toFiled(context.state(key));
    };
    for (const Variable& weight : state.model.weights()) bind(weight, weight.key(slot));
    for (const Variable& statistic : state.model.statistics()) bind(statistic, statistic.key());
    return lowering;
  }

  const onnx::File& file_;
  const TraceContext& context_;
  const GradientSink* ranks_;  ///< null where the batch is all that there is
  LoweredModel lowered_;
  std::optional<train::JointMoments> joint_;
  train::MixedPrecision rounded_;
};

/// The factor need not fit the type of `x`.
Value rescaled(Value x, Value factor) {
  const DType wide = x.dtype() == DType::float64 ? x.dtype() : DType::float32;
  return ops::cast(ops::cast(x, wide) * ops::cast(factor, wide), x.dtype());
}

Values gradientsOf(const TrainingState& state, const TraceContext& context, Value objective,
                   const Values& wrt, Values (*derive)(Value, const Values&) = ops::gradientOf) {
  const Value scale = state.lossScale.in(context);
  if (!scale) return derive(objective, wrt);
  Values gradients = derive(objective * ops::cast(scale, objective.dtype()), wrt);
  for (Value& g : gradients) g = rescaled(g, 1 / scale);
  return gradients;
}

/// As `rowsOf` finds them, but in the order of the model's inputs.
Dim rowsIn(const onnx::File& file, const TraceContext& context) {
  for (const TensorInfo& input : file.inputs()) {
    const auto fed = context.feed.find(input.name);
    if (fed == context.feed.end() || ops::isContainer(fed->second)) continue;
    if (fed->second.rank() > 0 && fed->second.dim(0) != 1) return fed->second.dim(0);
  }
  return 1;
}

/// The backward pass of `traceForward`. With a loss scale, kFinite is one flag for all gradients.
struct LaterGradients {
  void add(const std::string& name, Value input, const Variable* kept = nullptr) {
    wrt.push_back(input);
    owners.emplace_back(name, kept);
  }

  Outputs operator()(const Values& of, Values seeds, RuleCounts& counts) const {
    Graph& graph = wrt[0].graph();
    return graph.within(makeOrigin(std::string(autodiff::kGradientOrigin) + "the model"), [&] {
      for (Value& seed : seeds) seed = scale ? rescaled(seed, scale) : seed;
      const Values gradients = autodiff::backward(of, seeds, wrt, counts);
      Outputs outputs;
      Value isFinite = ops::full(graph, {1}, 1, DType::boolean);
      for (size_t i = 0; const auto& [name, kept] : owners) {
        Value g = gradients[i++];
        if (!g) continue;
        if (scale) {
          g = rescaled(g, 1 / scale);
          isFinite = isFinite & flagOf(g);
        }
        outputs.add(name, kept != nullptr ? kept->toFiled(g) : g);
      }
      if (scale) outputs.addInternal(GradientRun::kFinite, isFinite);
      return outputs;
    });
  }

  Value scale;
  Values wrt{};
  /// For each of those its name, and the weight if it has the form in which the session keeps one.
  std::vector<std::pair<std::string, const Variable*>> owners{};
};

std::shared_ptr<BackwardRule> backwardRuleOf(const PassChoice& choice,
                                             const TraceContext& context) {
  LaterGradients gradients{choice.state->lossScale.in(context)};
  Values lasting = {gradients.scale};
  for (const Variable& weight : choice.state->model.weights()) {
    const bool isFed = context.feed.contains(weight.name);
    lasting.push_back(isFed ? context.feed.at(weight.name) : context.state(weight.key()));
    if (choice.weights.contains(weight.name))
      gradients.add(weight.name, lasting.back(), isFed ? nullptr : &weight);
  }
  for (const std::string& name : choice.inputs) {
    require(context.feed.contains(name) && !ops::isContainer(context.feed.at(name)),
            "input_gradients names '{}', which the feed leaves out", name);
    gradients.add(name, context.feed.at(name));
  }
  if (gradients.wrt.empty()) return nullptr;
  return std::make_shared<BackwardRule>(BackwardRule{gradients, lasting});
}

/// Hands the weights' gradients to the sink, and gives the flags of kFinite for the loss and them.
Value addTraining(TrainingState& state, const TraceContext& context, const train::LossValues& loss,
                  Outputs& outputs) {
  const std::vector<Variable>& weights = state.model.weights();
  const Values kept = keptValues(context, weights);
  const std::vector<bool> used = autodiff::influences(loss.loss, kept);
  std::vector<std::string> idle;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!used[i]) idle.push_back(weights[i].name);
  }
  require(idle.size() < weights.size(), "the loss depends on none of the weights to train");
  if (!idle.empty()) {
    state.runtime.warn("the loss does not depend on these weights, so they stay as they are: " +
                       quotedList(idle));
  }

  const auto ofWeights = [&](Value objective) {
    Values gradients = gradientsOf(state, context, objective, kept);
    const std::vector<bool> reaches = autodiff::influences(objective, kept);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (!reaches[i]) gradients[i] = {};
    }
    return gradients;
  };
  return finiteFlags(loss.loss, state.sink->addStep(context, loss, ofWeights, outputs));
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

FeedRules feedRulesOf(const TrainedModel& model, const train::LossBuilder* loss, bool needsTargets,
                      bool anyBatch) {
  FeedRules rules = feedRulesOf(model.file());
  const std::set<std::string> trained = model.variables();
  std::erase_if(rules.optional,
                [&](const TensorInfo& info) { return trained.contains(info.name); });
  rules.anyBatch = anyBatch;
  if (loss != nullptr) addTargets(rules, model.file(), *loss, needsTargets);
  return rules;
}

Outputs traceStep(TrainingState& state, const TraceContext& context, train::LossBuilder& builder,
                  Beside beside) {
  const bool tallies = beside != Beside::anchors;
  const onnx::File& file = state.model.file();
  const std::vector<std::string> anchors =
      tallies ? std::vector<std::string>() : state.options.anchors;
  std::set<std::string> tagged;
  for (const std::string& anchor : anchors) {
    if (const std::optional<std::string> tensor = gradientAnchor(file, anchor))
      tagged.insert(*tensor);
  }
  Forward forward(state, context, Mode::training, tagged);
  const train::LossValues loss = forward.loss(builder);

  Outputs outputs;
  outputs.add("loss", loss.loss);
  if (tallies) addTally(outputs, loss, beside == Beside::comparison);
  // One sweep serves all gradients.
  std::map<std::string, Value> gradients;
  context.graph.within(makeOrigin("the Grad anchors"), [&] {
    Values wrt;
    for (const std::string& tensor : tagged) {
      wrt.push_back(forward.tensor(tensor));
      require(isFloat(wrt.back().dtype()), "only floating tensors have gradients, and '{}' is {}",
              tensor, dtype_name(wrt.back().dtype()));
    }
    if (!wrt.empty()) wrt = gradientsOf(state, context, loss.loss, wrt);
    for (size_t i = 0; const std::string& tensor : tagged) gradients[tensor] = wrt[i++];
  });
  Values flags(1);
  for (const std::string& anchor : anchors) {
    const std::optional<std::string> tensor = gradientAnchor(file, anchor);
    context.graph.within(makeOrigin("the anchor " + anchor), [&] {
      const Value value = tensor ? gradients.at(*tensor) : forward.tensor(anchor);
      require(anchor != "loss" || isWholeLoss(builder.loss(), anchor, value),
              "a step returns its own loss under that name; rename the model's tensor, or fetch "
              "it with run");
      outputs.add(anchor, value);
      if (state.lossScale.in(context))
        flags.push_back(tensor ? flagOf(value) : flagOfProducts(value));
    });
  }
  context.graph.within(makeOrigin("the optimizer"), [&] {
    flags[0] = addTraining(state, context, loss, outputs);
    outputs.addInternal(GradientRun::kFinite, ops::concat(flags, 0));
  });
  for (const Variable& statistic : state.model.statistics()) {
    if (const Value next = forward.nextStatistic(statistic.name)) {
      outputs.update(context.state(statistic.key()), statistic.toKept(next));
    }
  }
  return outputs;
}

Outputs traceGradients(const TrainingState& state, const TraceContext& context,
                       train::LossBuilder& builder) {
  const Value loss = Forward(state, context, Mode::training).loss(builder).loss;
  Values gradients = gradientsOf(state, context, loss, keptValues(context, state.model.weights()));
  Outputs outputs;
  outputs.addInternal("loss", loss);
  gradients = state.sink->add(context, Purpose::read, gradients, outputs);
  if (state.lossScale.in(context))
    outputs.addInternal(GradientRun::kFinite, finiteFlags(loss, {gradients}));
  return outputs;
}

Outputs traceSampleGradients(const TrainingState& state, const TraceContext& context,
                             train::LossBuilder& builder) {
  const Value loss = Forward(state, context, Mode::training).loss(builder).loss;
  const std::vector<Variable>& weights = state.model.weights();
  Values gradients = context.graph.within(makeOrigin("the loss of each row"), [&] {
    const Value each =
        train::lossOfEachRow(loss, rowsIn(state.model.file(), context), context.feed);
    return gradientsOf(
        state, context, each, keptValues(context, weights),
        [](Value of, const Values& wrt) { return ops::sampleJacobiansOf(of, wrt, true); });
  });
  Outputs outputs;
  for (size_t i = 0; i < weights.size(); ++i) {
    Ints order = {0};
    for (const int64_t axis : inverse(weights[i].order)) order.push_back(axis + 1);
    gradients[i] = ops::transpose(ops::cast(gradients[i], weights[i].dtype), order);
    outputs.add(weights[i].name, gradients[i]);
  }
  if (state.lossScale.in(context))
    outputs.addInternal(GradientRun::kFinite, finiteFlags(loss, {gradients}));
  return outputs;
}

Outputs traceForward(const PassChoice& choice, const TraceContext& context) {
  const Mode mode = choice.isTraining ? Mode::training : Mode::inference;
  Forward forward(*choice.state, context, {.mode = mode}, "weight");
  Outputs outputs;
  for (const std::string& name : choice.outputs) outputs.add(name, forward.tensor(name));
  for (const Variable& statistic : choice.state->model.statistics()) {
    const Value next = forward.nextStatistic(statistic.name);
    if (!next) continue;
    // No loss is there to refuse a bad batch, and one NaN would stay for ever.
    const Value moved = ops::select(flagOf(next), next, forward.tensor(statistic.name));
    if (context.feed.contains(statistic.name)) {
      outputs.addInternal(statistic.name, moved);
    } else {
      outputs.update(context.state(statistic.key()), statistic.toKept(moved));
    }
  }
  outputs.backward = backwardRuleOf(choice, context);
  return outputs;
}

Outputs traceApplication(const TrainingState& state, const TraceContext& context) {
  Values given, gradients;
  for (const Variable& weight : state.model.weights()) {
    given.push_back(context.feed.contains(weight.name) ? context.feed.at(weight.name) : Value());
    gradients.push_back(given.back() ? weight.toKept(given.back()) : Value());
  }
  Outputs outputs;
  outputs.addInternal(GradientRun::kFinite,
                      finiteFlags(context.graph.scalar(0, DType::float32), {given}));
  state.sink->add(context, Purpose::apply, gradients, outputs);
  return outputs;
}

Outputs traceEvaluation(const TrainingState& state, const TraceContext& context,
                        train::LossBuilder& builder, Beside beside) {
  Outputs outputs;
  addTally(outputs, Forward(state, context, Mode::inference).loss(builder),
           beside == Beside::comparison);
  return outputs;
}

Outputs traceInference(const TrainingState& state, const TraceContext& context) {
  Forward forward(state, context, Mode::inference);
  Outputs outputs;
  for (const TensorInfo& output : state.model.file().outputs())
    outputs.add(output.name, forward.tensor(output.name));
  return outputs;
}

}  // namespace regrad
