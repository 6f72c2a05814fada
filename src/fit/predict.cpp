#include "base/interrupt.hpp"
#include "data/images/mask_files.hpp"
#include "data/spooled_rows.hpp"
#include "fit/predict_text.hpp"
#include "ops/containers.hpp"
#include "task/classifier.hpp"

namespace regrad {
namespace {

constexpr const char* kProbabilities = "probabilities";

/// Whether a tensor's first axis is fixed, though that of an input is not.
bool lacksBatchAxis(Value value, const TraceContext& context) {
  const auto isOpen = [](const auto& input) {
    return input.second.rank() > 0 && !input.second.dim(0).isStatic();
  };
  return ops::isContainer(value) || value.rank() == 0 ||
         (value.dim(0).isStatic() && std::ranges::any_of(context.feed, isOpen));
}

class Predictor {
 public:
  Predictor(ModelRun& job, std::optional<int64_t> top)
      : job_(job),
        predicted_(predictedTensor(job.task, job.file)),
        classifier_(Classifier::of(job.task, job.file, top)),
        function_(job.function(feedRulesOf(job.file), std::bind_front(&Predictor::trace, this))) {}

  Predictions predict(const Feed& batch, int64_t rows) {
    const int64_t run = job_.rowsToRun(rows);
    const Tensors padded = run > rows ? job_.padded(batch, rows) : Tensors();
    const Run all = function_.run(run > rows ? Feed(padded.begin(), padded.end()) : batch);
    const auto ownRows = [&](const std::string& name, const Tensor& result) {
      require(result.shape()[0] == run,
              "'{}' has {} rows where the data has {}, so they cannot be matched; run the model "
              "with `regrad run` or an InferenceSession",
              name, result.shape()[0], run);
      return run > rows ? data::takeRows(result, sequence(0, rows)) : result;
    };
    Predictions predictions;
    for (const TensorInfo& output : job_.file.outputs()) {
      if (!all.results.contains(output.name)) continue;
      if (scoresBehind(job_.file, output.name) == predicted_)
        predictions.predicted = predictions.outputs.size();
      predictions.outputs.emplace_back(output.name,
                                       ownRows(output.name, all.results.at(output.name)));
    }
    if (classifier_)
      classifier_->label(predictions,
                         ownRows(classifier_->tensor(), all.internal.at(kProbabilities)));
    return predictions;
  }

 private:
  Outputs trace(const TraceContext& context, const LoweredModel& lowered) const {
    Outputs outputs;
    for (const TensorInfo& output : job_.file.outputs()) {
      const Value value = lowered.tensor(scoresBehind(job_.file, output.name));
      if (lacksBatchAxis(value, context)) {
        job_.runtime.warn(fmt::format("'{}' has no row for each row of the data, so it is left out",
                                      output.name));
      } else {
        outputs.add(output.name, value);
      }
    }
    require(!outputs.keys.empty(),
            "no output has a row for each row of the data; run the model with `regrad run` or an "
            "InferenceSession");
    if (classifier_) {
      outputs.addInternal(kProbabilities, classifier_->probabilitiesOf(
                                              lowered.tensor(classifier_->tensor()), context));
    }
    return outputs;
  }

  ModelRun& job_;
  std::optional<std::string> predicted_;
  std::optional<Classifier> classifier_;
  TracedFunction function_;
};

ModelRun runFor(const Model& model, const Data& data, const PredictOptions& options,
                const RunOptions& run) {
  DatasetOptions reading = data.options();
  if (!options.keep.empty()) reading.keep = options.keep;
  return {model, data, reading, run, Use::prediction};
}

void predictEach(ModelRun& job, const PredictOptions& options,
                 const std::function<void(const Predictions&)>& take) {
  if (job.read.info.preprocessing.text) {
    std::optional<Predictor> predictor;
    const auto predict = [&](const Feed& batch, int64_t rows) {
      return (predictor ? *predictor : predictor.emplace(job, options.top)).predict(batch, rows);
    };
    return predictText(job, options, predict, take);
  }
  const std::unique_ptr<Batches> batches = job.batches(options.batch_size);
  const int64_t size = job.fixedRows.value_or(options.batch_size);
  Predictor predictor(job, options.top);
  PassProgress progress(options.callback, batches->count());
  int64_t done = 0;
  batches->begin({});
  while (const Feed* batch = batches->next()) {
    pollInterrupt();
    const int64_t rows =
        batches->rows() > 0 ? std::min(size, batches->rows() - done) : rowsOf(*batch);
    Predictions predictions = predictor.predict(*batch, rows);
    if (!job.read.info.kept.empty()) {
      const Tensors kept = job.read.kept(sequence(done, done + rows));
      for (const std::string& name : job.read.info.kept)
        predictions.kept.emplace_back(name, kept.at(name));
    }
    job.tell();
    take(predictions);
    done += rows;
    progress.add(rows);
  }
  require(done > 0, "the data gives no batches");
}

}  // namespace

void predict_batches(const Model& model, const Data& data,
                     const std::function<void(const Predictions&)>& take,
                     const PredictOptions& options, const RunOptions& run) {
  ModelRun job = runFor(model, data, options, run);
  predictEach(job, options, take);
}

Tensors predict(const Model& model, const Data& data, const PredictOptions& options,
                const RunOptions& run) {
  ModelRun job = runFor(model, data, options, run);
  std::error_code ignored;
  const auto isFolder = [&](const auto& path) { return is_directory(path, ignored); };
  // Of a folder, the user cannot know which image a row is.
  const bool hasKept = !job.read.info.preprocessing.images || !options.keep.empty() ||
                       std::ranges::any_of(job.read.info.files, isFolder);
  std::map<std::string, data::SpooledRows> joined;
  const auto take = [&](const Predictions& batch) {
    for (const auto& [name, array] : detail::arrays_of(batch, hasKept, options.top.has_value()))
      joined[name].add(name, array);
  };
  predictEach(job, options, take);
  Tensors all;
  for (auto& [name, rows] : joined) all[name] = Tensor::copy_of(std::exchange(rows, {}).finish());
  return all;
}

int64_t predict_masks(const Model& model, const Data& data, const std::filesystem::path& folder,
                      const PredictOptions& options, const RunOptions& run) {
  ModelRun job = runFor(model, data, options, run);
  const DatasetInfo& info = job.read.info;
  require(info.preprocessing.images.has_value(),
          "a folder is written only for the masks of images");
  const Tensor names = job.read.kept(sequence(0, job.batches(1)->rows())).at("file");
  const std::span files = names.values<std::string_view>();
  const data::Paths images(files.begin(), files.end()),
      masks = data::placesOfMasks(images, info.files, folder);
  int64_t done = 0;
  predictEach(job, options, [&](const Predictions& batch) {
    require(batch.label && batch.label->shape().size() == 3 && !options.top,
            "masks need a model that labels each pixel; one that was not trained here also needs "
            "its classes, as classes= or --labels");
    const Ints& shape = batch.label->shape();
    data::forEachFile(shape[0], run.threads, [&](int64_t i) {
      const TensorView labels(&batch.label->values<int64_t>()[i * shape[1] * shape[2]],
                              {shape[1], shape[2]});
      data::writeMask(masks[done + i], labels, images[done + i], *info.preprocessing.images);
    });
    done += shape[0];
  });
  return done;
}

NamedTensors detail::arrays_of(const Predictions& batch, bool with_kept, bool with_probability) {
  NamedTensors own = batch.outputs;
  if (batch.label) {
    std::erase_if(own, [](const auto& entry) { return entry.first == "label"; });
    own.emplace_back("label", *batch.label);
  }
  if (batch.probability && with_probability) {
    std::erase_if(own, [](const auto& entry) { return entry.first == "probability"; });
    own.emplace_back("probability", *batch.probability);
  }
  return beside_kept(with_kept ? batch.kept : NamedTensors(), std::move(own));
}

NamedTensors detail::beside_kept(NamedTensors kept, NamedTensors results) {
  for (auto& result : results) {
    while (std::ranges::count(kept, result.first, &NamedTensors::value_type::first) > 0)
      result.first = "predicted_" + result.first;
    kept.push_back(std::move(result));
  }
  return kept;
}

}  // namespace regrad
