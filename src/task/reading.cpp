#include "task/reading.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "data/conform.hpp"
#include "data/labels.hpp"
#include "data/text.hpp"
#include "model/decoders/default_inputs.hpp"
#include "model/decoders/ports.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "model/sources/loading.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/infer.hpp"
#include "regrad/data.hpp"
#include "task/features.hpp"
#include "task/outputs.hpp"
#include "task/text/description.hpp"
#include "train/loss_options.hpp"
#include "train/losses.hpp"

namespace regrad {
namespace {

bool isGraphInput(const onnx::File& file, const std::string& name) {
  return std::ranges::count(file.graph().inputs, name, &TensorInfo::name) > 0;
}

std::string freeTargetName(const onnx::File& file) {
  return hasTensor(file, "target") ? "target of the loss" : "target";
}

/// Each input that the loss adds, in the form of the tensor that it is compared with.
std::vector<TensorInfo> targetsOf(const Task& task, const onnx::File& file) {
  onnx::Names tensors, names = addedTargets(task.loss, file);
  for (const std::string& name : names) {
    const auto feeds = [&](const Loss::Term& t) { return Loss(t).targets() == onnx::Names{name}; };
    tensors.push_back(std::ranges::find_if(task.loss.terms(), feeds)->tensor);
  }
  if (task.loss.terms().empty()) {
    names = {freeTargetName(file)};
    const std::optional<std::string> predicted = predictedTensor(task, file);
    if (!predicted) return {{.name = names[0], .has_rank = false}};
    tensors = {*predicted};
  }
  // A checkpoint's loss may read a head that the model has yet to get.
  if (tensors.size() == 1 && !hasTensor(file, tensors[0]))
    return {{.name = names[0], .has_rank = false}};
  std::vector<TensorInfo> targets = onnx::inferTensors(file, tensors);
  for (size_t i = 0; i < targets.size(); ++i) targets[i].name = names[i];
  return targets;
}

/// The user's options, with the model's and the task's.
DatasetOptions fitted(DatasetOptions options, const Task& task, const Model& model, Use use) {
  const onnx::File& file = ModelAccess::file(model);
  options.inputs = file.inputs();
  std::erase_if(options.inputs, [](const TensorInfo& input) { return input.optional; });
  const onnx::Names defaults = inputsWithDefaults(file);
  for (TensorInfo& input : options.inputs)
    input.optional = std::ranges::count(defaults, input.name) > 0 ||
                     (input.name == kDecoderTokens && use != Use::prediction);
  options.outputs.clear();
  for (const TensorInfo& output : file.outputs()) options.outputs.push_back(output.name);
  onnx::mappedFilesOf(file.message()).guard([&] {
    options.features = featuresOfInputs(file);
    options.targets = use == Use::prediction ? std::vector<TensorInfo>() : targetsOf(task, file);
    const std::shared_ptr<data::TextModel> text = describeTextModel(model, task);
    if (text) text->takesNewClasses = use == Use::training;
    options.text_model = text;
  });
  options.known = task.preprocessing;
  if (options.classes.empty()) options.classes = task.classes;
  for (const Loss::Term& term : task.loss.terms()) {
    if (!options.ignore_index) options.ignore_index = train::ignoredBy(term);
  }
  options.images.held_out = use == Use::evaluation;
  return options;
}

/// Under the names of the inputs and the targets, and without the rest if an option names any.
std::function<Feed(const Feed&)> selection(const Task& task, const onnx::File& file,
                                           const DatasetOptions& options, Use use) {
  require(options.target.size() <= 1, "only a table can have several columns as its target");
  const bool isNamed = !options.target.empty();
  require(!isNamed || options.targets.size() == 1,
          "target= and --target need a loss that has one target, not {}", options.targets.size());
  const bool mayRename = options.targets.size() == 1 && !options.known.target_array.empty();
  if (!isNamed && !mayRename && options.sample_weight.empty() && use != Use::prediction) return {};
  require(options.sample_weight.empty() || !hasTensor(file, train::kRowWeights),
          "the model has a tensor of its own named sample_weight; rename that to weigh the rows");
  onnx::Names taken = train::LossBuilder(task.loss).optionalTargets();
  taken.emplace_back(train::kRowWeights);
  for (const TensorInfo& input : file.graph().inputs) taken.push_back(input.name);
  if (use == Use::prediction) {
    std::erase_if(taken, [&](const std::string& name) { return !isGraphInput(file, name); });
  }

  return [=](const Feed& batch) {
    Feed fed = batch;
    const auto feed = [&](const std::string& from, const std::string& as, std::string_view role) {
      onnx::Names names;
      for (const auto& [name, array] : batch) names.push_back(name);
      require(batch.contains(from), "no array '{}' {}: the data has {}", from, role,
              quotedList(names));
      if (std::ranges::count(taken, from) == 0) fed.erase(from);
      fed[as] = batch.at(from);
    };
    if (isNamed || use == Use::prediction)
      std::erase_if(fed,
                    [&](const auto& entry) { return std::ranges::count(taken, entry.first) == 0; });
    if (isNamed) {
      feed(options.target[0], options.targets[0].name, "for the target");
    } else if (mayRename && !batch.contains(options.targets[0].name) &&
               batch.contains(options.known.target_array)) {
      std::erase_if(fed, [&](const auto& entry) {
        return std::ranges::count(taken, entry.first) == 0 && entry.first != options.sample_weight;
      });
      feed(options.known.target_array, options.targets[0].name, "for the target");
    }
    const std::string& weights = options.sample_weight;
    const bool mayLack = options.may_lack_weights || batch.contains(train::kRowWeights);
    if (!weights.empty() && (batch.contains(weights) || !mayLack))
      feed(weights, train::kRowWeights, "to weigh the rows");
    return fed;
  };
}

/// Has batches with "labels" read as transformers does, before any other selection.
void takeLabelledBatches(ReadData& read, const Task& task, const Model& model,
                         const DatasetOptions& options) {
  const std::string labels = LabelledBatches::kLabels;
  const bool isChosen = options.target == onnx::Names{labels};
  if (options.targets.size() != 1 || read.info.preprocessing.text ||
      (!options.target.empty() && !isChosen))
    return;
  const std::string& target = options.targets[0].name;
  // A file's reader has renamed them already.
  const bool isRenamed = read.info.preprocessing.target_array == labels;
  const bool isNamed = isChosen || (task.lossIs == Task::LossIs::given && target == labels);
  read.labelled =
      std::make_shared<LabelledBatches>(model, task, onnx::Names{options.sample_weight});
  read.select = [=, reader = read.labelled, select = std::move(read.select)](const Feed& batch) {
    const Feed fed = reader->read(batch, isRenamed ? target : labels,
                                  isChosen && !isRenamed ? labels : target, isNamed);
    return select ? select(fed) : fed;
  };
}

bool isOnHost(const TensorView& array) {
  return array.kind() == Tensor::Kind::tensor && array.gpu() < 0;
}

/// What cannot be converted stays, for the model or the loss to refuse.
std::optional<Tensor> convertedTo(const TensorInfo& wanted, const TensorView& array, double scale) {
  const std::optional<Ints> shape = data::suitedShape(array.shape(), wanted);
  if (!isComputable(array.dtype()) || !isComputable(wanted.dtype) || !shape) return std::nullopt;
  if (array.dtype() == wanted.dtype && shape == array.shape() && scale == 1) return std::nullopt;
  try {
    return conform(Tensor(array, nullptr), wanted, scale);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Tensor> asTarget(const TensorView& array, const TensorInfo& prediction,
                               const DatasetOptions& options, DatasetInfo& info) {
  if (array.shape().empty()) return std::nullopt;
  const std::optional<Tensor> indices =
      array.dtype() == DType::string
          ? data::indicesOfWords(array, options.classes, prediction, info)
          : data::indicesOfLabels(data::inMemory({array, nullptr}), options, prediction, info);
  TensorInfo wanted =
      data::wantedTarget(indices ? DType::string : array.dtype(), array.shape(), prediction);
  if (indices) return conform(*indices, wanted);
  // A loss takes any integers as they are, and more digits than 16 bits have.
  if (isInteger(array.dtype()) && isInteger(wanted.dtype)) wanted.dtype = array.dtype();
  if (isHalf(wanted.dtype) && array.dtype() != wanted.dtype) wanted.dtype = DType::float32;
  return convertedTo(wanted, array, 1);
}

data::KeptRows keptOf(const Feed& arrays, const onnx::Names& keep) {
  for (const std::string& name : keep)
    require(arrays.contains(name), "the data has no array '{}' to keep", name);
  return [=](std::span<const int64_t> rows) {
    Tensors kept;
    for (const std::string& name : keep) kept[name] = data::takeRows(arrays.at(name), rows);
    return kept;
  };
}

/// Floating inputs in memory are prepared already. Integers in their place cannot be.
void readArrays(ReadData& read, const Feed& given, const Task& task, const onnx::File& file,
                const DatasetOptions& options) {
  Feed arrays = read.select ? std::exchange(read.select, nullptr)(given) : given;
  std::vector<TensorInfo> targets = options.targets;
  if (const onnx::Names spare = spareArrays(file, arrays);
      task.lossIs == Task::LossIs::open && targets.size() == 1 && spare.size() == 1) {
    targets[0].name = spare[0];
  }
  int64_t rows = 0;
  for (const auto& [name, array] : arrays) {
    if (!array.shape().empty()) rows = std::max(rows, array.shape()[0]);
  }
  const std::vector<TensorInfo> inputs(file.graph().inputs.begin(), file.graph().inputs.end());
  for (auto& [name, array] : arrays) {
    std::optional<Tensor> converted;
    const auto input = std::ranges::find(options.inputs, name, &TensorInfo::name);
    const auto target = std::ranges::find(targets, name, &TensorInfo::name);
    if (data::lacksRows(array.shape(), name, inputs, rows)) read.withoutRows.insert(name);
    if (!isOnHost(array)) continue;
    if (input != options.inputs.end()) {
      const bool isRaw = isInteger(array.dtype()) && isFloat(input->dtype);
      const double scale = options.scale.value_or(isRaw ? options.known.scale_for(array) : 1);
      if (options.scale) read.info.preprocessing.scale = {scale, isRaw};
      converted = convertedTo(*input, array, scale);
      if (converted && isRaw && !options.known.scale && !options.scale) {
        require(array.dtype() != DType::uint8 || !options.known.images,
                "'{}' holds bytes, and the model was trained on images that were scaled; give it "
                "their files, or floats that are prepared in the same way",
                name);
        read.info.notes.push_back(fmt::format("'{}' holds integers, which become {} unscaled", name,
                                              dtype_name(input->dtype)));
      }
    } else if (target != targets.end()) {
      converted = asTarget(array, *target, options, read.info);
    }
    if (converted) array = read.converted[name] = *converted;
  }
  read.data = std::move(arrays);
  read.info.kept = options.keep;
  read.kept = keptOf(given, options.keep);
}

bool isPermuted(const onnx::Names& a, const onnx::Names& b) {
  return a != b && std::ranges::is_permutation(a, b);
}

/// Indices mean nothing unless the data numbers its classes as the model does.
void requireOwnClasses(const DatasetInfo& info, const DatasetOptions& options, const Task& task,
                       const onnx::File& file, Use use) {
  const onnx::Names& own = info.classes;
  if (own.empty() || use == Use::prediction) return;
  const onnx::Names ofGraph = labelsOf(file).classes;
  require(!isPermuted(own, ofGraph) || own == task.classes,
          "the data has the classes {}, but the model's graph labels them in the order {}",
          quotedList(own), quotedList(ofGraph));
  if (use == Use::training) return;
  const auto isAlike = [](const auto& a, const auto& b) {
    return data::folded(a) == data::folded(b);
  };
  const size_t shared = std::min(own.size(), options.classes.size());
  require(std::equal(own.begin(), own.begin() + shared, options.classes.begin(), isAlike),
          "the data has the classes {}, but the model's are {}; open it with those as classes=",
          quotedList(own), quotedList(options.classes));
}

/// Words are numbered in their order, which is the model's only if none is missing.
void requireAllClasses(const DatasetInfo& info, const DatasetOptions& options) {
  if (info.classes.empty() || !options.classes.empty() || options.targets.empty()) return;
  if (info.preprocessing.text && options.text_model->gives != data::TextModel::Gives::classScores)
    return;
  const int64_t count = data::classCount(options.targets[0]).value_or(0);
  require(std::ssize(info.classes) >= count,
          "the model does not name its {} classes, and the data has only {}, so their indices are "
          "not known; list them all with classes= or --labels",
          count, quotedList(info.classes));
}

void requireOwnColumns(const DatasetInfo& info, const Task& task) {
  const std::optional<Preprocessing::Table>& known = task.preprocessing.table;
  if (!known || !known->has_header) return;
  onnx::Names columns;
  for (const size_t place : known->features) columns.push_back(known->names[place]);
  require(!isPermuted(info.columns, columns),
          "the data has the columns {}, but the model takes them in the order {}; open it with "
          "those as columns=",
          quotedList(info.columns), quotedList(columns));
}

/// Null unless it is files or a frame.
std::shared_ptr<const Dataset> opened(const Data::Source& source, const DatasetOptions& options) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source))
    return open_dataset(*path, options);
  if (const auto* files = std::get_if<std::vector<DataFile>>(&source))
    return open_dataset(*files, options);
  const auto* frame = std::get_if<DataFrame>(&source);
  return frame != nullptr ? open_dataset(*frame, options) : nullptr;
}

}  // namespace

ReadData readThrough(const Task& task, const Model& model, const Data& data, DatasetOptions options,
                     Use use) {
  const onnx::File& file = ModelAccess::file(model);
  require(!std::holds_alternative<double>(data.source()),
          "a number stands for a share of the rows, and only as the validation data of fit");
  options = fitted(std::move(options), task, model, use);
  if (!options.ignore_index) options.ignore_index = CrossEntropyOptions().ignore_index;
  DatasetOptions forFiles = options;
  // Arrays that a feed may or may not hold come only where all are taken as they are stored.
  if (use != Use::prediction && !train::LossBuilder(task.loss).optionalTargets().empty())
    forFiles.inputs.clear();

  ReadData read{Data(data.source(), {})};
  std::shared_ptr<const Dataset> dataset = opened(data.source(), forFiles);
  if (dataset) {
    read.data = dataset;
    read.info = dataset->info();
    takeLabelledBatches(read, task, model, options);
  } else {
    read.select = selection(task, file, options, use);
    if (const auto* own = std::get_if<std::shared_ptr<const Dataset>>(&data.source())) {
      require(*own != nullptr, "the data is a null pointer");
      dataset = *own;
      read.info = dataset->info();
      read.info.notes.clear();
      require(!read.info.preprocessing.text || use != Use::prediction || !read.info.has_target,
              "the text was opened to learn from; to predict, open it with target_input=None");
      if (use != Use::training) requireOwnColumns(read.info, task);
    }
    takeLabelledBatches(read, task, model, options);
    if (const auto* arrays = std::get_if<Feed>(&data.source()))
      readArrays(read, *arrays, task, file, options);
    for (const std::string& name : options.keep) {
      require(std::ranges::count(read.info.kept, name) > 0,
              "cannot keep '{}' of ready batches, or of a dataset that is open already", name);
    }
    if (!options.sample_weight.empty()) read.info.sample_weight = options.sample_weight;
    if (!options.target.empty() && options.target[0] != options.targets[0].name)
      read.info.preprocessing.target_array = options.target[0];
  }
  if (dataset)
    read.kept = [dataset](std::span<const int64_t> rows) { return dataset->read_kept(rows); };
  requireOwnClasses(read.info, options, task, file, use);
  const bool isUsers = std::holds_alternative<std::shared_ptr<const Dataset>>(data.source());
  if (use == Use::evaluation && !isUsers) requireAllClasses(read.info, options);
  return read;
}

onnx::Names addedTargets(const Loss& loss, const onnx::File& file) {
  onnx::Names names = loss.targets();
  // A target may be a tensor of the model, as an autoencoder's is its input.
  std::erase_if(names, [&](const std::string& name) { return hasTensor(file, name); });
  return names;
}

onnx::Names spareArrays(const onnx::File& file, const Feed& batch) {
  onnx::Names spare;
  for (const auto& [name, array] : batch) {
    if (!isGraphInput(file, name) && name != train::kRowWeights) spare.push_back(name);
  }
  return spare;
}

DatasetOptions dataset_options(const Model& model, const TaskOptions& task, DatasetOptions own) {
  const onnx::File& file = ModelAccess::file(model);
  const Task known = taskOf(model, task);
  DatasetOptions all = fitted(std::move(own), known, model, Use::training);
  // The data may be for any loss, and those that are given have this name by default.
  if (known.lossIs == Task::LossIs::open && all.targets.size() == 1)
    all.targets[0].name = freeTargetName(file);
  return all;
}

bool detail::is_text(const Model& model, const Data& data) {
  DatasetOptions options = data.options();
  options.text_model = describeTextModel(model, taskOf(model));
  if (const auto* files = std::get_if<std::vector<DataFile>>(&data.source()))
    return data::holdsText(*files, options);
  const auto* frame = std::get_if<DataFrame>(&data.source());
  return frame != nullptr && data::holdsText(*frame, options);
}

bool detail::takes_tokens(const Model& model) {
  return Roles::named(ModelAccess::file(model)).has_value();
}

std::string detail::free_target_name(const Model& model) {
  return freeTargetName(ModelAccess::file(model));
}

}  // namespace regrad
