#include "task/text/labelled_batches.hpp"

#include <algorithm>

#include "data/tokens/padding.hpp"
#include "model/model_access.hpp"
#include "model/sources/loading.hpp"
#include "model/sources/settings.hpp"
#include "regrad/data.hpp"
#include "task/text/description.hpp"
#include "train/losses.hpp"

namespace regrad {
namespace {

using data::kNoLabel;

bool isMatrixOfIds(const TensorView& array) {
  return array.kind() == Tensor::Kind::tensor && isInteger(array.dtype()) &&
         array.shape().size() == 2 && array.size() > 0;
}

}  // namespace

LabelledBatches::LabelledBatches(const Model& model, const Task& task, onnx::Names kept)
    : model_(model), task_(task), kept_(std::move(kept)) {
  std::ranges::copy(train::LossBuilder(task.loss).optionalTargets(), std::back_inserter(kept_));
  kept_.emplace_back(train::kRowWeights);
  for (const TensorInfo& input : ModelAccess::file(model).graph().inputs)
    kept_.push_back(input.name);
}

Feed LabelledBatches::read(Feed batch, const std::string& key, const std::string& target,
                           bool isNamed) {
  if (!batch.contains(key) || std::ranges::count(kept_, key) > 0 ||
      (key != target && batch.contains(target)))
    return batch;
  dropSpareArrays(batch, key);
  TensorView labels = batch.extract(key).mapped();
  const std::vector<TensorInfo> inputs = model_.inputs();
  const auto decoder = std::ranges::find(inputs, kDecoderTokens, &TensorInfo::name);
  if (isMatrixOfIds(labels) && decoder != inputs.end() && !batch.contains(decoder->name)) {
    batch[decoder->name] = tokens_ =
        convert(decoderTokensFor(convert(labels, DType::int64)), decoder->dtype);
  } else if (isMatrixOfIds(labels) && decoder == inputs.end()) {
    if (!text_) text_ = describeTextModel(model_, task_);
    const auto tokens = *text_ ? batch.find((*text_)->tokens.name) : batch.end();
    if (tokens != batch.end() && isMatrixOfIds(tokens->second) &&
        tokens->second.shape() == labels.shape()) {
      const Tensor ids = convert(labels, DType::int64);
      if (areUnshifted(ids, convert(tokens->second, DType::int64), isNamed))
        labels = labels_ = shifted(ids);
    }
  }
  batch[target] = labels;
  return batch;
}

bool LabelledBatches::isPlain(const Feed& batch) const {
  return std::ranges::all_of(batch, [&](const auto& entry) {
    const auto& [name, array] = entry;
    return std::ranges::count(kept_, name) > 0 ||
           (name == kLabels && (!isMatrixOfIds(array) || (text_ && !*text_)));
  });
}

// A mistyped mask would otherwise give way to the default one.
void LabelledBatches::dropSpareArrays(Feed& batch, const std::string& key) const {
  onnx::Names missing;
  for (const TensorInfo& input : model_.inputs()) {
    if (!batch.contains(input.name)) missing.push_back(input.name);
  }
  std::erase_if(batch, [&](const auto& entry) {
    const std::string& name = entry.first;
    if (name == key || std::ranges::count(kept_, name) > 0) return false;
    const std::string likely = didYouMean(name, missing);
    require(likely.empty(), "'{}' is not an input{}", name, likely);
    return true;
  });
}

// Labels that the user has named are shifted only where they could mean nothing else.
bool LabelledBatches::areUnshifted(const Tensor& labels, const Tensor& tokens, bool isNamed) const {
  const data::TextModel& text = **text_;
  const std::span ids = tokens.values<int64_t>();
  if (text.gives != data::TextModel::Gives::tokenScores || text.decoderTokens ||
      (text.width > 0 && text.width <= std::ranges::max(ids))) {
    return false;
  }
  const int64_t length = labels.shape()[1];
  int64_t all = 0, own = 0, inner = 0, next = 0;
  for (int64_t i = 0; i < labels.size(); ++i) {
    const int64_t label = labels.values<int64_t>()[i];
    if (label < 0) continue;
    ++all;
    own += label == ids[i] ? 1 : 0;
    if ((i + 1) % length == 0) continue;
    ++inner;
    next += label == ids[i + 1] ? 1 : 0;
  }
  return (own == all || (!isNamed && 2 * next < inner)) && text.attention().isCausal;
}

Tensor LabelledBatches::shifted(const Tensor& labels) {
  Tensor next(DType::int64, labels.shape());
  for (int64_t i = 0; i < labels.size(); ++i)
    next.mutable_values<int64_t>()[i] =
        (i + 1) % labels.shape()[1] > 0 ? labels.values<int64_t>()[i + 1] : kNoLabel;
  return next;
}

Tensor LabelledBatches::decoderTokensFor(const Tensor& labels) {
  if (!settings_) {
    const std::optional<Provenance> origin = provenanceOf(model_);
    settings_ = origin ? settingsIn(origin->layout.folder) : Settings();
  }
  const Settings& settings = *settings_;
  require(
      settings.startToken.has_value(),
      "the batch lacks '{}', and no config.json beside the model has the decoder_start_token_id "
      "to make that from the labels",
      kDecoderTokens);
  Tensor tokens(DType::int64, labels.shape());
  for (int64_t i = 0; i < labels.size(); ++i) {
    const int64_t last =
        i % labels.shape()[1] > 0 ? labels.values<int64_t>()[i - 1] : *settings.startToken;
    tokens.mutable_values<int64_t>()[i] =
        last >= 0 ? last : settings.pad.value_or(*settings.startToken);
  }
  return tokens;
}

}  // namespace regrad
