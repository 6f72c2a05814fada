#include "regrad/model.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "model/features.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/edit/fresh_weights.hpp"
#include "onnx/edit/selection.hpp"
#include "onnx/edit/ties.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/registry.hpp"
#include "regrad/dataset.hpp"

namespace regrad {
namespace {

constexpr const char* kClassesKey = "classes";

/// The result of `work`, which reads the file's bytes.
template <class Work>
auto reading(const onnx::File& file, const Work& work) {
  return onnx::mappedFilesOf(file.message()).guard(work);
}

}  // namespace

std::vector<TensorInfo> Model::inputs() const { return file_->inputs(); }
std::vector<TensorInfo> Model::outputs() const { return file_->outputs(); }

Tensors Model::weights() const {
  Tensors weights;
  reading(*file_, [&] {
    for (const std::string& name : onnx::defaultWeights(*file_)) {
      weights.emplace(name, Tensor::copy_of(file_->initializer(name)));
    }
  });
  return weights;
}

std::vector<TensorInfo> Model::weight_info() const {
  return onnx::inferTensors(*file_, onnx::defaultWeights(*file_));
}

std::map<std::string, std::string> Model::non_weights() const { return onnx::nonWeights(*file_); }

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

Model Model::with_head(std::int64_t classes, const std::optional<std::string>& output,
                       std::uint64_t seed) const {
  std::vector<std::string> names;
  for (const TensorInfo& info : outputs()) names.push_back(info.name);
  require(!names.empty(), "the model has no outputs");
  const std::string name = output.value_or(names[0]);
  require(std::ranges::count(names, name) > 0, "the model has no output '{}'; it has {}", name,
          quotedList(names));
  return Model(reading(*file_, [&] { return onnx::withHead(*file_, name, classes, seed); }))
      .with_metadata({{kClassesKey, ""}});
}

Model Model::tie(const std::string& a, const std::string& b) const {
  return Model(reading(*file_, [&] { return onnx::tied(*file_, a, b); }));
}

Model Model::untie(const std::string& name) const {
  return Model(reading(*file_, [&] { return onnx::untied(*file_, name); }));
}

Model Model::reinitialized(const std::vector<std::string>& globs, std::uint64_t seed) const {
  const std::set<std::string> names =
      onnx::WeightMatcher(*file_, onnx::defaultWeights(*file_), "weight")
          .match(globs, "reinitialized");
  return Model(reading(
      *file_, [&] { return onnx::reinitialized(*file_, {names.begin(), names.end()}, seed); }));
}

DatasetOptions dataset_options(const Model& model) {
  DatasetOptions options{.inputs = model.inputs()};
  std::erase_if(options.inputs, [](const TensorInfo& input) { return input.optional; });
  if (const std::vector<TensorInfo> outputs = model.outputs(); !outputs.empty()) {
    const auto logits = std::ranges::find(outputs, "logits", &TensorInfo::name);
    options.targets = onnx::inferTensors(ModelAccess::file(model),
                                         {(logits != outputs.end() ? *logits : outputs[0]).name});
    options.targets[0].name = "target";
    for (const TensorInfo& output : outputs) options.outputs.push_back(output.name);
  }
  const onnx::File& file = ModelAccess::file(model);
  options.features = reading(file, [&] { return featuresOfInputs(file); });
  std::istringstream lines(model.metadata()[kClassesKey]);
  for (std::string word; std::getline(lines, word);) options.classes.push_back(word);
  // Other programs use the key for a count or a list on one line.
  if (options.classes.size() < 2) options.classes.clear();
  return options;
}

Model load(const std::filesystem::path& path) { return ModelAccess::wrap(onnx::File::read(path)); }

Model load(std::span<const std::byte> bytes) { return ModelAccess::wrap(onnx::File::parse(bytes)); }

}  // namespace regrad
