#pragma once

#include "task/task.hpp"

// docs/task.md defines this form. Every later release must read what this one writes.

namespace regrad {

/// As JSON.
std::string textOf(const Task& task);
/// Throws where it is damaged, or of a later version.
Task parseTask(const std::string& text);

/// What the model's metadata holds, which may be nothing, or its classes alone.
Task storedTask(const Model& model);
/// The metadata has the classes, and the rest if the task is kept.
Model withTask(const Model& model, const Task& task);

}  // namespace regrad
