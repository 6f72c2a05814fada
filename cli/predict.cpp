#include <fmt/core.h>

#include <cstdio>

#include "data_call.hpp"
#include "files.hpp"
#include "regrad/error.hpp"
#include "system.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

using Format = RowWriter::Format;

/// The k-th of each row of a matrix.
Tensor columnOf(const Tensor& matrix, int64_t k) {
  const int64_t rows = matrix.shape()[0], width = matrix.shape()[1];
  const size_t size = matrix.nbytes() / matrix.size();
  std::vector<std::byte> cells;
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* cell = static_cast<const std::byte*>(matrix.data()) + (row * width + k) * size;
    cells.insert(cells.end(), cell, cell + size);
  }
  return Tensor::copy_of({matrix.dtype(), cells.data(), {rows}});
}

/// The label and its probability, or else the outputs. Runners-up are label_2 and so on.
NamedTensors columnsOf(const Predictions& batch, const PredictCall& call) {
  if (!batch.label) return batch.outputs;
  if (batch.label->shape().size() > (call.top ? 3U : 2U))
    throw Error("each pixel has a label; write masks with -o FOLDER/, or arrays with -o FILE.npz");
  NamedTensors columns = {{"label", *batch.label}};
  if (batch.probability) columns.emplace_back("probability", *batch.probability);
  if (!call.top || batch.label->shape().size() > 2) return columns;
  NamedTensors ranked;
  for (int64_t k = 0; k < batch.label->shape()[1]; ++k) {
    for (const auto& [name, all] : columns)
      ranked.emplace_back(k == 0 ? name : fmt::format("{}_{}", name, k + 1), columnOf(all, k));
  }
  return ranked;
}

NamedTensors rowsFor(Format format, const Predictions& batch, const PredictCall& call) {
  if (format < Format::npy) return detail::beside_kept(batch.kept, columnsOf(batch, call));
  if (format == Format::npz) return forNumpy(detail::arrays_of(batch, true, true));
  return forNumpy({batch.outputs[batch.predicted]});
}

/// A terminal would obey control characters in a label.
void printLines(std::string_view lines) {
  for (const bool escapes = outputIsTerminal(); !lines.empty();) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    fmt::print("{}\n", escapes ? harmless(line) : std::string(line));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
}

bool namesFolder(const std::string& path) {
  std::error_code ignored;
  return (!path.empty() && !std::filesystem::path(path).has_filename()) ||
         std::filesystem::is_directory(path, ignored);
}

}  // namespace

void execute(const PredictCall& call) {
  const Data data = dataOf(call, "DATA", call.files);
  const Model model = modelOf(call, data);
  detail::ProgressBar bar = progressBar();
  PredictOptions options{
      .batch_size = call.batch_size, .top = call.top, .max_tokens = call.max_tokens};
  if (call.output || !outputIsTerminal())
    options.callback = [&](const Progress& now) { bar.show(now); };
  const RunOptions run = runOptions(call, model);
  if (call.output && namesFolder(*call.output)) {
    if (call.top) throw WrongCall("a mask has one label for each pixel, so it takes no --top");
    const int64_t count = predict_masks(model, data, *call.output, options, run);
    bar.close();
    return note(fmt::format("wrote {} masks to '{}'", count, *call.output));
  }

  const Format format = call.output ? formatOf(*call.output)
                        : call.json ? Format::jsonl
                                    : Format::csv;
  if (format == Format::npy && (call.top || !call.reading.keep.empty()))
    throw WrongCall("an npy file holds one array, so it takes no --top or --keep; name an npz");
  if (call.output) checkOutput("--output", *call.output, model, call.files, "DATA");
  const std::unique_ptr<RowWriter> writer =
      call.output ? RowWriter::open(*call.output) : RowWriter::open(format, printLines);
  int64_t rows = 0;
  const auto write = [&](const Predictions& batch) {
    writer->add(rowsFor(format, batch, call));
    rows += batch.outputs[0].second.shape()[0];
  };
  predict_batches(model, data, write, options, run);
  writer->commit();
  bar.close();
  if (call.output) note(fmt::format("wrote {} rows to '{}'", rows, *call.output));
}

}  // namespace regrad::cli
