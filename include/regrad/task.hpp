#pragma once

#include <string>

#include "regrad/dataset.hpp"

// What a model's data means. The evidence counts in this order: the options, the task that a
// trained model stores, the graph, and the data. Sessions, `predict` and `evaluate` ask by
// themselves.

#pragma GCC visibility push(default)
namespace regrad {

/// The loss with which a session would train the model on `data`.
Loss choose_loss(const Model& model, const Dataset& data, const TaskOptions& options = {});

namespace detail {
/// The task that a model stores, as JSON, or "".
std::string stored_task(const Model& model);
Preprocessing stored_preprocessing(const Model& model);
/// The weights that `after` has and `before` does not, or has with other values.
std::vector<std::string> new_weights(const Model& before, const Model& after);

bool takes_tokens(const Model& model);
/// A model with what a task on text needs of it: its encoder, pooling, or a new head.
struct TextJob {
  Model model;
  std::vector<std::string> head{};  ///< the new weights
  std::string note{};               ///< for the user
};
/// Nothing if the model has all that, or the data is no text. Only with a `seed` does it make a
/// head.
std::optional<TextJob> model_for_text(const Model& model, const Preprocessing& data,
                                      const std::vector<std::string>& classes,
                                      std::optional<std::uint64_t> seed);
TextDefaults text_defaults(const Model& model, const DatasetInfo& data, std::int64_t rows,
                           bool has_lora, std::optional<std::int64_t> batch_size);
/// "target", unless the model has a tensor of that name.
std::string free_target_name(const Model& model);
}  // namespace detail

}  // namespace regrad
#pragma GCC visibility pop
