#include <algorithm>

#include "model/cutting.hpp"
#include "model/lowered_model.hpp"
#include "onnx/format/source_files.hpp"
#include "task/stored_task.hpp"

namespace regrad {
namespace {

/// Whether the classes and the loss that were stored with `before` hold for `after`.
bool stillFits(const Task& task, const onnx::File& before, const onnx::File& after) {
  if (task.loss.terms().empty())
    return task.classes.empty() || predictedTensor(task, before) == predictedTensor(task, after);
  return std::ranges::all_of(task.loss.terms(),
                             [&](const Loss::Term& term) { return hasTensor(after, term.tensor); });
}

}  // namespace

Model Model::with_outputs(const std::vector<std::string>& tensors) const {
  require(!tensors.empty(), "with_outputs needs at least one tensor");
  for (const std::string& name : tensors) {
    requireTensor(*file_, name, "with_outputs");
    require(std::ranges::count(tensors, name) == 1, "with_outputs names '{}' twice", name);
  }
  Model cut(
      onnx::mappedFilesOf(file_->message()).guard([&] { return withOutputs(*file_, tensors); }));
  Task task = storedTask(*this);
  if (stillFits(task, *file_, *cut.file_)) return cut;
  task.forgetTarget();
  return withTask(cut, task);
}

}  // namespace regrad
