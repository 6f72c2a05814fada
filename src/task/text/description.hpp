#pragma once

#include "data/tokens/text_model.hpp"
#include "task/task.hpp"

namespace regrad {

/// The name of a text's unit vector among a model's outputs, as sentence-transformers exports it.
constexpr const char* kSentenceEmbedding = "sentence_embedding";

/// Null unless the model takes token ids. A decoder that reads an encoder is described with it.
std::shared_ptr<data::TextModel> describeTextModel(const Model& model, const Task& task);

/// Runs the model on a few tokens, where its inputs do not show how it attends.
data::TextModel::Attention attentionOf(const Model& model, const data::TextModel& text);

/// The tensor that a loss on text reads.
std::string textOutputOf(const onnx::File& file);
/// The loss that a task calls for, where the labels' values need not be looked at.
std::optional<Loss> lossForText(TextTask task, const onnx::File& file, const std::string& target);
/// Whether a loss that was chosen for earlier data serves this task too.
bool suitsText(const Loss& loss, TextTask task, const onnx::File& file);

}  // namespace regrad
