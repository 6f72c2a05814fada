// Gives a model of tokens what a task on text needs of it: its encoder, pooling, or a new head.

#include <algorithm>

#include "base/error.hpp"
#include "model/decoders/ports.hpp"
#include "model/model_access.hpp"
#include "model/sources/loading.hpp"
#include "model/sources/settings.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/format/lifting.hpp"
#include "regrad/builder.hpp"
#include "task/stored_task.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

using data::TextModel;
using Gives = TextModel::Gives;

/// What a model's last layer reads.
std::string statesBehind(const onnx::File& file, const std::string& scores) {
  for (const onnx::NodeProto* node = file.producer(scores);
       node != nullptr && !node->inputs.empty();) {
    if (mentions(node->op, {"MatMul"})) {
      const onnx::NodeProto* rounding = file.producer(node->inputs[0]);
      return rounding != nullptr && rounding->is("DynamicQuantizeLinear") ? rounding->inputs[0]
                                                                          : node->inputs[0];
    }
    const auto computed = std::ranges::find_if(node->inputs, [&](const std::string& name) {
      return onnx::storedValue(file, file.original(name)) == nullptr;
    });
    node = computed != node->inputs.end() ? file.producer(*computed) : nullptr;
  }
  fail(
      "the model ends in '{}', and no matrix product before that shows where its states are; cut "
      "it at them with with_outputs",
      scores);
}

/// A model up to its states or its embedding, to which pooling and a head are added.
class Trunk {
 public:
  Trunk(const Model& model, const TextModel& text) : text_(text), b_(model.opsets()[""]) {
    const onnx::File& file = ModelAccess::file(model);
    const bool scoresTokens = text.gives == Gives::tokenScores;
    const std::string last = scoresTokens ? statesBehind(file, text.output) : text.output;
    const Settings settings = text.folder ? settingsIn(*text.folder) : Settings();
    const bool hasCaches = !Roles(file).pastInputs.empty();
    pooling = hasCaches || settings.poolsLast || (scoresTokens && text.attention().isCausal)
                  ? "the last"
              : settings.poolsFirst ? "the first"
                                    : "the mean";
    if (!hasCaches) {
      b_ = Builder(scoresTokens ? model.with_outputs({last}) : model);
      last_ = b_[last];
      return;
    }
    std::map<std::string, Expression> inputs;
    for (const auto& input : {std::optional(text.tokens), text.mask, text.types, text.positions}) {
      if (input)
        inputs[input->name] =
            b_.input(input->name, input->dtype, {input->shape.at(0), text.tokens.shape.at(1)});
    }
    b_.call(model, inputs, {"model"});
    last_ = b_["model/" + last];
  }

  Model withEmbedding() {
    b_.output(kSentenceEmbedding, unit(pooled()));
    return b_.build();
  }

  Model withHead(int64_t classes, uint64_t seed, onnx::Names& weights) {
    Expression x = pooled();
    const int64_t width = data::fixedLengthOf(last_.info()).value_or(0);
    require(width > 0, "the model does not tell the size of '{}'", last_.info().name);
    // A unit vector would need weights that take long to grow.
    if (text_.gives != Gives::states && text_.gives != Gives::tokenScores)
      x = unit(x) * std::sqrt(static_cast<double>(width));
    weights = {"classifier.weight", "classifier.bias"};
    b_.output("logits",
              b_.op("Gemm",
                    {x, b_.weight(weights[0], Tensor::zeros(DType::float32, {classes, width})),
                     b_.weight(weights[1], Tensor::zeros(DType::float32, {classes}))},
                    {{"transB", 1}}));
    return b_.build().with_outputs({"logits"}).reinitialized(weights, seed);
  }

  std::string pooling;

 private:
  Expression real(const Expression& x) { return b_.op("Cast", {x}, {{"to", "float32"}}); }
  Expression unit(const Expression& x) {
    return b_.op("LpNormalization", {x}, {{"axis", -1}, {"p", 2}});
  }

  // Its ops mean the same in all opsets.
  Expression pooled() {
    if (text_.gives != Gives::states && text_.gives != Gives::tokenScores) return real(last_);
    if (pooling == "the first") return real(b_.op("Gather", {last_, 0}, {{"axis", 1}}));
    require(text_.mask.has_value(),
            "pooling needs to tell tokens from padding, and the model takes no attention_mask");
    Expression shares = real(b_[text_.mask->name]);
    if (pooling == "the last") {
      const Expression later = b_.op("CumSum", {shares, 1}, {{"exclusive", 1}, {"reverse", 1}});
      shares = shares * real(later < 0.5);
    }
    shares = b_.op("LpNormalization", {shares}, {{"axis", -1}, {"p", 1}});
    return b_.op("Flatten", {matmul(b_.op("Reshape", {shares, Ints{0, 1, -1}}), real(last_))});
  }

  const TextModel& text_;
  Builder b_;
  Expression last_;
};

detail::TextJob withClassifier(const Model& model, const TextModel& text, int64_t width,
                               uint64_t seed) {
  if (text.gives == Gives::classScores) {
    const Model headed = model.with_head(width, text.output, seed);
    return {headed, detail::new_weights(model, headed),
            fmt::format("the model has a new head of {} scores", width)};
  }
  Trunk trunk(model, text);
  detail::TextJob job{model};
  job.model = trunk.withHead(width, seed, job.head);
  const bool pools = text.gives == Gives::states || text.gives == Gives::tokenScores;
  job.note =
      fmt::format("the model has a new head of {} scores, on {}", width,
                  pools ? trunk.pooling + " of its tokens' states" : "'" + text.output + "'");
  return job;
}

}  // namespace

std::optional<detail::TextJob> detail::model_for_text(const Model& model, const Preprocessing& data,
                                                      const std::vector<std::string>& classes,
                                                      std::optional<uint64_t> seed) {
  const std::shared_ptr<const TextModel> text =
      data.text ? describeTextModel(model, taskOf(model)) : nullptr;
  if (!data.text || !text) return std::nullopt;
  const TextTask task = data.text->task;
  if (data::generates(task)) {
    if (Roles(ModelAccess::file(model)).find(Role::encoded) == nullptr) return std::nullopt;
    return TextJob{withItsEncoder(model), {}, "the decoder is joined with the encoder beside it"};
  }
  if (task == TextTask::embedding) {
    require(text->gives != Gives::classScores,
            "the model ends in '{}', which scores classes; to embed with it, cut it at its states "
            "with with_outputs",
            text->output);
    if (text->gives == Gives::embedding || text->gives == Gives::vector) return std::nullopt;
    Trunk trunk(model, *text);
    return TextJob{trunk.withEmbedding(),
                   {},
                   fmt::format("a text's embedding is {} of its tokens' states", trunk.pooling)};
  }
  const int64_t width = task == TextTask::regression ? 1 : std::ssize(classes);
  const bool isScored = text->gives == Gives::classScores || text->gives == Gives::vector;
  require(isScored || seed,
          "the model ends in '{}' and has no head to label text with; train it first",
          text->output);
  const bool isAsWide = text->width == width || (text->width == 1 && width == 2);
  if (isScored &&
      (!seed || width == 0 || (text->classes.empty() ? isAsWide : text->classes == classes)))
    return std::nullopt;
  TextJob job = withClassifier(model, *text, width, seed.value_or(0));
  job.model = withTask(job.model, {.classes = classes});
  return job;
}

}  // namespace regrad
