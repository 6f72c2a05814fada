#include "task/text/description.hpp"

#include <algorithm>

#include "model/decoders/ports.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "model/sources/loading.hpp"
#include "model/sources/settings.hpp"
#include "onnx/lower/infer.hpp"
#include "train/loss_options.hpp"

namespace regrad {
namespace {

using data::TextModel;

TextModel::Gives whatItGives(const TensorInfo& y, int64_t width, const onnx::File& file) {
  using enum TextModel::Gives;
  const bool isState = mentions(y.name, {"hidden", "state", "embed", "feature", "pool"});
  const bool isScore = mentions(y.name, {"logit", "score", "prob"});
  if (y.has_rank && y.shape.size() < 3)
    return isScore || width <= 1 ? classScores : isState ? embedding : vector;
  const auto hasAsManyRows = [&](const onnx::NodeProto& node) {
    const onnx::TensorProto* table =
        node.is("Gather") ? file.findInitializer(file.original(node.inputs.at(0))) : nullptr;
    return table != nullptr && table->shape().size() == 2 && table->shape()[0] == width;
  };
  return isScore || (!isState && std::ranges::any_of(file.graph().nodes, hasAsManyRows))
             ? tokenScores
             : states;
}

void describeInputs(TextModel& text, const Roles& roles) {
  const auto find = [&](Role role) {
    const TensorInfo* input = roles.find(role);
    return input != nullptr ? std::optional(*input) : std::nullopt;
  };
  if (const std::optional<TensorInfo> prompt = find(Role::prompt)) {
    text.decoderTokens = std::exchange(text.tokens, *prompt);
    text.mask = find(Role::promptMask);
  } else if (find(Role::encoded)) {
    text.decoderTokens = text.tokens;
    text.decoderTokens->name = kDecoderTokens;
    text.tokens.name = "input_ids";
    (text.mask = text.tokens)->name = "attention_mask";
  } else {
    text.mask = find(Role::mask);
    text.types = find(Role::zeros);
    text.positions = find(Role::positions);
    if (text.positions && text.positions->shape.size() != 2) text.positions.reset();
  }
}

}  // namespace

std::shared_ptr<TextModel> describeTextModel(const Model& model, const Task& task) {
  const onnx::File& file = ModelAccess::file(model);
  const std::optional<Roles> roles = Roles::named(file);
  if (!roles) return nullptr;
  TextModel text{*roles->find(Role::tokens)};
  describeInputs(text, *roles);
  text.output = textOutputOf(file);
  TensorInfo y = onnx::declaredTensors(file, {text.output})[0];
  if (!data::fixedLengthOf(y)) y = onnx::inferTensors(file, {text.output})[0];
  text.width = y.shape.size() == 1 ? 1 : data::fixedLengthOf(y).value_or(0);
  text.gives = whatItGives(y, text.width, file);
  text.classes = task.classes;

  const std::optional<Provenance> origin = provenanceOf(model);
  if (origin && isFile(origin->layout.folder / "tokenizer.json")) {
    const Settings settings = settingsIn(text.folder.emplace(origin->layout.folder));
    text.context = settings.context;
    text.startToken = settings.startToken;
    if (text.classes.empty() && y.shape.size() == 2 && std::ssize(settings.classes) == text.width &&
        text.width > 1)
      text.classes = settings.classes;
  }
  if (text.gives == TextModel::Gives::vector &&
      (!text.classes.empty() || task.preprocessing.text)) {
    const bool embeds =
        task.preprocessing.text && task.preprocessing.text->task == TextTask::embedding;
    text.gives = embeds ? TextModel::Gives::embedding : TextModel::Gives::classScores;
  }
  const auto found = std::make_shared<std::optional<TextModel::Attention>>();
  text.attention = [model, text, found] {
    return *found ? **found : found->emplace(attentionOf(model, text));
  };
  return std::make_shared<TextModel>(std::move(text));
}

std::string textOutputOf(const onnx::File& file) {
  const std::vector<TensorInfo> outputs = file.outputs();
  const bool embeds = std::ranges::count(outputs, kSentenceEmbedding, &TensorInfo::name) > 0;
  const auto logits = std::ranges::find_if(
      outputs, [](const TensorInfo& y) { return mentions(y.name, {"logits"}); });
  return logits != outputs.end() ? logits->name : embeds ? kSentenceEmbedding : outputs.at(0).name;
}

std::optional<Loss> lossForText(TextTask task, const onnx::File& file, const std::string& target) {
  const std::string output = textOutputOf(file);
  if (data::generates(task)) return CrossEntropy(output, {.target = target, .axis = -1});
  if (task == TextTask::embedding) return Contrastive(output, {.target = target});
  if (task == TextTask::regression) return MSE(output, {.target = target});
  return std::nullopt;
}

bool suitsText(const Loss& loss, TextTask task, const onnx::File& file) {
  const auto suits = [&](const Loss::Term& term) {
    return term.tensor == textOutputOf(file) &&
           train::isOneOf<ContrastiveOptions>(term) == (task == TextTask::embedding) &&
           train::isOneOf<MSEOptions, L1Options, HuberOptions>(term) ==
               (task == TextTask::regression);
  };
  return std::ranges::any_of(loss.terms(), suits);
}

}  // namespace regrad
