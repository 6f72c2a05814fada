#include "model/called_model.hpp"

#include "base/error.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/digest.hpp"
#include "onnx/edit/dropout_modes.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/edit/parameters.hpp"
#include "onnx/edit/ties.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"

namespace regrad {
namespace {

/// An embedding stays apart from its copy, since only a session knows whether to tie the two.
Model withParameters(const Model& model) {
  const auto restored = onnx::withSourceParameters(ModelAccess::file(model), false);
  return restored ? ModelAccess::wrap(restored) : model;
}

/// The doc_string for each initializer of a part that trains.
std::map<std::string, std::string> notesOn(const onnx::File& file, const std::string& prefix) {
  const auto withTies = onnx::withCopiesTied(file, true);
  const onnx::File& tied = withTies ? *withTies : file;
  const std::map<std::string, std::string> reasons = onnx::nonWeights(tied);
  std::map<std::string, std::string> notes;
  for (const onnx::TensorProto& tensor : file.graph().initializers) {
    const onnx::NodeProto* view = tied.producer(tensor.name());
    const std::string& source = view != nullptr ? view->inputs[0] : tensor.name();
    const auto reason = reasons.find(source);
    std::string& note = notes[tensor.name()] = onnx::kWeightOfPart;
    if (view != nullptr) note = fmt::format("{}{}{}", onnx::kCopyOf, prefix, source);
    if (reason != reasons.end()) note = fmt::format("{}{}", onnx::kConstantOfPart, reason->second);
  }
  return notes;
}

}  // namespace

CalledModel::CalledModel(const Model& model, std::string name, bool train)
    : source_(withParameters(model)),
      file_(std::shared_ptr<void>(), &ModelAccess::file(source_)),
      part_{std::move(name), onnx::outlineOf(file_->message()), !train} {
  if (!train) file_ = onnx::withoutDropout(*onnx::forInference(*file_, {}));
}

bool CalledModel::isSameAs(const Model& other) const {
  const Model source = withParameters(other);
  onnx::ModelDigests digests({});
  return digests.of(ModelAccess::file(source)) == digests.of(ModelAccess::file(source_));
}

std::vector<onnx::Message> CalledModel::initializers() const {
  using onnx::TensorField;
  const std::string frozen = fmt::format("{}in a frozen part", onnx::kConstantOfPart);
  std::map<std::string, std::string> notes;
  if (!part_.isFrozen) notes = notesOn(*file_, part_.prefix());
  std::vector<onnx::Message> tensors =
      file_->message().child(onnx::ModelField::graph).children(onnx::GraphField::initializer);
  for (onnx::Message& tensor : tensors) {
    const std::string name = tensor.text(TensorField::name);
    tensor.set(TensorField::name, std::string_view(part_.prefix() + name))
        .set(TensorField::docString, std::string_view(part_.isFrozen ? frozen : notes.at(name)));
  }
  return tensors;
}

}  // namespace regrad
