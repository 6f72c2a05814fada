#include "regrad/model.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "model/features.hpp"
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
#include "regrad/dataset.hpp"

namespace regrad {
namespace {

constexpr const char* kClassesKey = "classes";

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

Model Model::with_head(std::int64_t classes, const std::optional<std::string>& output,
                       std::uint64_t seed) const {
  std::vector<std::string> names;
  for (const TensorInfo& info : outputs()) names.push_back(info.name);
  require(!names.empty(), "the model has no outputs");
  const std::string name = output.value_or(names[0]);
  require(std::ranges::count(names, name) > 0, "the model has no output '{}'; it has {}", name,
          quotedList(names));
  const FilePointer file = reading(*file_, [&] {
    FilePointer headed = onnx::withHead(*file_, name, classes, seed);
    requireHeadFits(*file_, *headed, name, classes);
    return headed;
  });
  return Model(file).with_metadata({{kClassesKey, ""}});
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
