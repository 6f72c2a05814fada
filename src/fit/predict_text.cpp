#include "fit/predict_text.hpp"

#include <cmath>

#include "base/interrupt.hpp"
#include "data/spooled_rows.hpp"
#include "regrad/generator.hpp"
#include "task/text/description.hpp"

namespace regrad {
namespace {

using Take = std::function<void(const Predictions&)>;

void giveWithKept(ModelRun& job, Predictions predictions, std::span<const int64_t> rows,
                  const Take& take) {
  const Tensors kept = job.read.kept(rows);
  for (const std::string& name : job.read.info.kept)
    predictions.kept.emplace_back(name, kept.at(name));
  job.tell();
  take(predictions);
}

void completeEach(ModelRun& job, const Dataset& prompts, const PredictOptions& options,
                  const Take& take) {
  require(!options.top, "top needs classes, and the model generates text");
  Generator generator(job.model, {.threads = job.options.threads, .device = job.options.device});
  Tokenizer& tokenizer = *job.read.info.tokenizer;
  const std::string input = describeTextModel(job.model, job.task)->tokens.name;
  const std::optional<int64_t> eos = tokenizer.settings().eos;
  PassProgress progress(options.callback, prompts.rows());
  int64_t unfinished = 0;
  for (int64_t row = 0; row < prompts.rows(); ++row) {
    const Tensor ids = convert(prompts.read({&row, 1}, std::nullopt).at(input), DType::int64);
    const Tokens prompt(ids.values<int64_t>().begin(), ids.values<int64_t>().end());
    Tokens reply;
    for (const int64_t token :
         generator.stream(prompt, {.max_tokens = options.max_tokens, .temperature = 0})) {
      pollInterrupt();
      if (token == eos) break;
      reply.push_back(token);
    }
    unfinished += std::ssize(reply) == options.max_tokens ? 1 : 0;
    for (const std::string& warning : generator.take_warnings()) job.runtime.warn(warning);
    giveWithKept(
        job,
        {.outputs = {{"completion", Tensor::strings(std::vector{tokenizer.decode(reply)}, {1})}}},
        {&row, 1}, take);
    progress.add(1);
  }
  if (unfinished > 0)
    job.runtime.warn(fmt::format("{} of the {} completions are cut at max_tokens, {}", unfinished,
                                 prompts.rows(), options.max_tokens));
  job.tell();
}

Tensor unitRows(const Tensor& vectors) {
  Tensor units = Tensor::copy_of(convert(vectors, DType::float32));
  const int64_t width = units.shape().back();
  for (int64_t start = 0; start < units.size(); start += width) {
    const std::span row = units.mutable_values<float>().subspan(start, width);
    double squares = 0;
    for (const float x : row) squares += double{x} * x;
    for (float& x : row) x = static_cast<float>(x / std::max(std::sqrt(squares), 1e-12));
  }
  return units;
}

/// The rows of all parts, in this order.
Predictions reordered(std::vector<Predictions> parts, const Ints& order) {
  const auto join = [&](const auto& select) {
    data::SpooledRows rows;
    for (Predictions& part : parts) rows.add("a prediction", select(part));
    return data::takeRows(rows.finish(), order);
  };
  Predictions all = parts[0];
  for (size_t i = 0; i < all.outputs.size(); ++i)
    all.outputs[i].second = join([i](Predictions& part) { return part.outputs[i].second; });
  for (const auto member : {&Predictions::label, &Predictions::probability}) {
    if (all.*member)
      all.*member = join([&](Predictions& part) { return (part.*member).value_or(Tensor()); });
  }
  return all;
}

}  // namespace

// A batch holds rows of one padded length, so a row's result does not depend on the others.
void predictText(ModelRun& job, const PredictOptions& options,
                 const std::function<Predictions(const Feed&, int64_t)>& predict,
                 const Take& take) {
  constexpr int64_t kBatchesToSort = 64;
  const Dataset& texts = *std::get<std::shared_ptr<const Dataset>>(job.read.data.source());
  const TextTask task = job.read.info.preprocessing.text.value_or(Preprocessing::Text()).task;
  if (data::generates(task)) return completeEach(job, texts, options, take);
  require(options.batch_size >= 1, "batch_size must be at least 1, not {}", options.batch_size);
  const int64_t size = std::min(job.fixedRows.value_or(options.batch_size), texts.rows());
  PassProgress progress(options.callback, texts.rows());
  for (int64_t first = 0; first < texts.rows(); first += kBatchesToSort * size) {
    const Ints rows = sequence(first, std::min(first + kBatchesToSort * size, texts.rows()));
    Ints sorted = rows;
    groupByLength(texts, sorted, std::ssize(sorted));
    std::vector<Predictions> parts;
    for (std::span<const int64_t> rest = sorted; !rest.empty(); pollInterrupt()) {
      int64_t count = 1;
      while (count < std::min<int64_t>(size, std::ssize(rest)) &&
             texts.length(rest[count]) == texts.length(rest[0]))
        ++count;
      const Tensors batch = texts.read(rest.first(count), std::nullopt);
      parts.push_back(predict({batch.begin(), batch.end()}, count));
      rest = rest.subspan(count);
      for (int64_t i = 0; i < count; ++i) progress.add(1);
    }
    for (int64_t& row : sorted) row -= first;
    Predictions all = reordered(std::move(parts), inverse(sorted));
    if (task == TextTask::embedding) all.outputs[0].second = unitRows(all.outputs[0].second);
    giveWithKept(job, std::move(all), rows, take);
  }
}

}  // namespace regrad
