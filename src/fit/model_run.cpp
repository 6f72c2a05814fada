#include "fit/model_run.hpp"

#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/format/source_files.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

Model forInference(const Model& model) {
  const onnx::File& file = ModelAccess::file(model);
  onnx::requireSupported(file);
  return ModelAccess::wrap(
      onnx::mappedFilesOf(file.message()).guard([&] { return onnx::forInference(file, {}); }));
}

Task taskWithClasses(const Model& model, const RunOptions& run,
                     const std::vector<std::string>& classes) {
  Task task = taskOf(model, run.task);
  if (!classes.empty()) task.classes = classes;
  return task;
}

ReadData readFrom(const Model& model, const Data& data, DatasetOptions reading,
                  const RunOptions& run, Use use) {
  reading.images.threads = run.threads;
  const Task task = taskWithClasses(model, run, reading.classes);
  return readThrough(task, model, data, std::move(reading), use);
}

/// With what the data needs of it, if that is text. Outputs for each token make no table, and go.
Model modelFor(const Model& model, const DatasetInfo& info, Runtime& runtime, Use use) {
  if (!info.preprocessing.text) return model;
  const auto job = detail::model_for_text(model, info.preprocessing, info.classes, std::nullopt);
  if (job) runtime.warn(job->note);
  const Model& whole = job ? job->model : model;
  if (use != Use::prediction || data::generates(info.preprocessing.text->task) ||
      whole.outputs().size() == 1)
    return whole;
  return whole.with_outputs({textOutputOf(ModelAccess::file(whole))});
}

}  // namespace

ModelRun::ModelRun(const Model& source, const Data& data, const DatasetOptions& reading,
                   const RunOptions& run, Use use)
    : options(run),
      runtime(run.device, run.threads, {}),
      given(forInference(source)),
      read(readFrom(given, data, reading, run, use)),
      model(modelFor(given, read.info, runtime, use)),
      file(ModelAccess::file(model)),
      fixedRows(fixedBatch(file)),
      task(taskWithClasses(model, run,
                           read.info.preprocessing.text ? read.info.classes : reading.classes)) {
  for (const std::string& warning : source.warnings()) runtime.warn(warning);
  for (const std::string& note : read.info.notes) runtime.warn(note);
  tell();
}

std::unique_ptr<Batches> ModelRun::batches(int64_t size) const {
  std::unique_ptr<Batches> all = batchesOf(read, size < 1 ? size : fixedRows.value_or(size));
  if (all->rows() > 1 && all->count() > 1) {
    const std::string refusal = whyNotByRows(file);
    require(refusal.empty(), "{}", refusal);
  }
  return all;
}

Tensors ModelRun::padded(const Feed& batch, int64_t rows) const {
  Ints listed = sequence(0, rows);
  listed.resize(rowsToRun(rows), rows - 1);
  Tensors all;
  for (const auto& [name, array] : batch) {
    const bool hasRows =
        !array.shape().empty() && array.shape()[0] == rows && !read.withoutRows.contains(name);
    all[name] = hasRows ? data::takeRows(array, listed) : Tensor(array, nullptr);
  }
  return all;
}

TracedFunction ModelRun::function(
    FeedRules rules, std::function<Outputs(const TraceContext&, const LoweredModel&)> body) {
  rules.anyBatch = true;
  const auto traced = [this, body = std::move(body)](const TraceContext& context) {
    return body(context, LoweredModel(file, context, {.mode = onnx::Mode::inference}));
  };
  return {runtime, std::move(rules), traced, onnx::mappedFilesOf(file.message())};
}

void ModelRun::tell() {
  for (const std::string& warning : runtime.takeWarnings()) {
    if (options.warn) options.warn(warning);
  }
}

}  // namespace regrad
