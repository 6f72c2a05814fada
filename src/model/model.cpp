#include "regrad/model.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/edit/fresh_weights.hpp"
#include "onnx/edit/parameters.hpp"
#include "onnx/edit/selection.hpp"
#include "onnx/edit/ties.hpp"
#include "onnx/edit/uses.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/registry.hpp"

namespace regrad {
namespace {

/// The result of `work`, which reads the file's bytes.
template <class Work>
auto reading(const onnx::File& file, const Work& work) {
  return onnx::mappedFilesOf(file.message()).guard(work);
}

using FilePointer = std::shared_ptr<const onnx::File>;

/// The file as a TrainingSession trains it.
FilePointer asTrained(const FilePointer& file) {
  const FilePointer restored = onnx::withSourceParameters(*file);
  return restored ? restored : file;
}

/// The file, or the same as it trains if only that has one of the names.
FilePointer holding(const FilePointer& file, const onnx::Names& names) {
  const auto isThere = [&](const std::string& name) {
    return file->findInitializer(name) != nullptr || file->producer(name) != nullptr;
  };
  return std::ranges::all_of(names, isThere) ? file : asTrained(file);
}

}  // namespace

std::vector<TensorInfo> Model::inputs() const { return file_->inputs(); }
std::vector<TensorInfo> Model::outputs() const { return file_->outputs(); }

Tensors Model::weights() const {
  Tensors weights;
  const FilePointer file = asTrained(file_);
  reading(*file, [&] {
    for (const std::string& name : onnx::defaultWeights(*file)) {
      weights.emplace(name, Tensor::copy_of(file->initializer(name)));
    }
  });
  return weights;
}

std::vector<TensorInfo> Model::weight_info() const {
  const FilePointer file = asTrained(file_);
  return onnx::inferTensors(*file, onnx::defaultWeights(*file));
}

std::map<std::string, std::string> Model::non_weights() const {
  const FilePointer file = asTrained(file_);
  std::map<std::string, std::string> reasons = onnx::nonWeights(*file);
  for (const onnx::TensorProto& tensor : file_->graph().initializers) {
    const onnx::NodeProto* view = file->producer(tensor.name());
    if (view != nullptr) reasons[tensor.name()] = fmt::format("tied to '{}'", view->inputs[0]);
  }
  return reasons;
}

std::map<std::string, std::int64_t> Model::opsets() const { return file_->opsets(); }

std::map<std::string, std::int64_t> Model::op_counts() const {
  std::map<std::string, std::int64_t> counts;
  onnx::forEachNode(file_->graph(),
                    [&](const onnx::NodeProto& node) { ++counts[node.qualifiedOp()]; });
  return counts;
}

std::vector<std::string> Model::unsupported_ops() const { return onnx::unsupportedOps(*file_); }

std::vector<std::string> Model::warnings() const { return file_->warnings(); }

std::vector<std::string> Model::training_warnings() const { return onnx::weightWarnings(*file_); }

std::map<std::string, std::string> Model::metadata() const {
  return reading(*file_, [&] { return onnx::metadataOf(*file_); });
}

Model Model::with_metadata(const std::map<std::string, std::string>& entries) const {
  return Model(reading(*file_, [&] { return onnx::withMetadata(*file_, entries); }));
}

Model Model::tie(const std::string& a, const std::string& b) const {
  return Model(reading(*file_, [&] { return onnx::tied(*holding(file_, {a, b}), a, b); }));
}

Model Model::untie(const std::string& name) const {
  return Model(reading(*file_, [&] { return onnx::untied(*holding(file_, {name}), name); }));
}

Model Model::reinitialized(const std::vector<std::string>& globs, std::uint64_t seed) const {
  const FilePointer trained = asTrained(file_);
  const std::set<std::string> matched =
      onnx::WeightMatcher(*trained, onnx::defaultWeights(*trained), "weight")
          .match(globs, "reinitialized");
  // The graph stays as it came if it can, since a checkpoint may have been made with it.
  const onnx::Uses before(*file_), after(*trained);
  const bool is_alike = std::ranges::all_of(matched, [&](const std::string& name) {
    return file_->findInitializer(name) != nullptr && before.count(name) == after.count(name);
  });
  const onnx::Names names(matched.begin(), matched.end());
  return Model(reading(
      *file_, [&] { return onnx::reinitialized(is_alike ? *file_ : *trained, names, seed); }));
}

Model load(std::span<const std::byte> bytes) { return ModelAccess::wrap(onnx::File::parse(bytes)); }

}  // namespace regrad
