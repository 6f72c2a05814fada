#include "fit/model_run.hpp"

#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/format/source_files.hpp"

namespace regrad {
namespace {

Model forInference(const Model& model) {
  const onnx::File& file = ModelAccess::file(model);
  onnx::requireSupported(file);
  return ModelAccess::wrap(
      onnx::mappedFilesOf(file.message()).guard([&] { return onnx::forInference(file, {}); }));
}

Task withClasses(Task task, const std::vector<std::string>& classes) {
  if (!classes.empty()) task.classes = classes;
  return task;
}

DatasetOptions onThreads(DatasetOptions options, std::optional<int> threads) {
  options.images.threads = threads;
  return options;
}

}  // namespace

ModelRun::ModelRun(const Model& source, const Data& data, DatasetOptions reading,
                   const RunOptions& run, Use use)
    : options(run),
      model(forInference(source)),
      file(ModelAccess::file(model)),
      fixedRows(fixedBatch(file)),
      task(withClasses(taskOf(model, run.task), reading.classes)),
      runtime(run.device, run.threads, {}),
      read(readThrough(task, file, data, onThreads(std::move(reading), run.threads), use)) {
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
