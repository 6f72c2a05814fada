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
/// "target", unless the model has a tensor of that name.
std::string free_target_name(const Model& model);
}  // namespace detail

}  // namespace regrad
#pragma GCC visibility pop
