#include <algorithm>

#include "model/model_access.hpp"
#include "onnx/edit/fresh_weights.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/infer.hpp"
#include "task/outputs.hpp"
#include "task/stored_task.hpp"

namespace regrad {
namespace {

/// Throws unless `after` runs, and differs from `before` in one axis of `output`, which has
/// `classes`.
void requireHeadFits(const onnx::File& before, const onnx::File& after, const std::string& output,
                     int64_t classes) {
  onnx::Names outputs = {output};
  for (const TensorInfo& info : before.outputs()) {
    if (info.name != output && info.kind == Tensor::Kind::tensor) outputs.push_back(info.name);
  }
  TensorInfo old, now;
  try {
    old = onnx::computedTensors(before, outputs)[0];
  } catch (const Error&) {
    return;  // it is for another runtime
  }
  const auto refuse = [&](std::string_view cause) {
    fail(
        "cannot give '{}' a head of {} classes, since what follows its last layer is made for the "
        "old number: {}. Export the model without that, or add a head with a Builder",
        output, classes, cause);
  };
  try {
    now = onnx::computedTensors(after, outputs)[0];
  } catch (const Error& error) {
    refuse(error.what());
  }
  if (!old.has_rank) return;
  if (!now.has_rank) refuse("its shapes no longer fit");
  const auto sizeOf = [](const Axis& axis) {
    return std::holds_alternative<int64_t>(axis) ? std::get<int64_t>(axis) : -1;
  };
  int64_t changed = 0, fitting = 0;
  for (size_t i = 0; i < std::min(old.shape.size(), now.shape.size()); ++i) {
    const int64_t size = sizeOf(now.shape[i]);
    fitting += size == classes ? 1 : 0;
    changed += size != sizeOf(old.shape[i]) && size != classes ? 1 : 0;
  }
  // An axis whose size the feed decides may be that of the classes, unless it is the only one.
  const bool may_fit = classes == 1 || fitting > 0 ||
                       (now.shape.size() > 1 && std::ranges::count(now.shape, -1, sizeOf) > 1);
  if (changed > 0 || !may_fit || old.shape.size() != now.shape.size()) {
    refuse("its shape would be " + detail::shape_text(now));
  }
}

}  // namespace

// A head of as many classes differs in value alone.
std::vector<std::string> detail::new_weights(const Model& before, const Model& after) {
  const auto bytes = [](const Tensor& t) {
    return std::string_view(static_cast<const char*>(t.data()), t.nbytes());
  };
  const Tensors old = before.weights();
  std::vector<std::string> names;
  for (const auto& [name, weight] : after.weights()) {
    if (!old.contains(name) || bytes(old.at(name)) != bytes(weight)) names.push_back(name);
  }
  return names;
}

Model Model::with_head(std::int64_t classes, const std::optional<std::string>& output,
                       std::uint64_t seed) const {
  std::vector<std::string> names;
  for (const TensorInfo& info : outputs()) names.push_back(info.name);
  require(!names.empty(), "the model has no outputs");
  Task task = taskOf(*this);
  const std::string predicted = predictedTensor(task, *file_).value_or("");
  const std::string name =
      output.value_or(std::ranges::count(names, predicted) > 0 ? predicted : names[0]);
  require(std::ranges::count(names, name) > 0, "the model has no output '{}'; it has {}", name,
          quotedList(names));
  const Model headed(onnx::mappedFilesOf(file_->message()).guard([&] {
    std::shared_ptr<const onnx::File> file = onnx::withHead(*file_, name, classes, seed);
    requireHeadFits(*file_, *file, name, classes);
    return file;
  }));
  task.forgetTarget();
  return withTask(headed, task);
}

}  // namespace regrad
