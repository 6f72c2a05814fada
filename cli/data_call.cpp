#include "data_call.hpp"

#include <fmt/core.h>

#include "adapt.hpp"
#include "files.hpp"
#include "losses_and_optimizers.hpp"
#include "terminal.hpp"

namespace regrad::cli {

Data dataOf(const DataCall& call, const std::string& flag, const std::vector<std::string>& uses) {
  const std::vector<DataFile> files = filesOf(flag, uses);
  DatasetOptions options = call.reading;
  options.scale = call.scale;
  options.text.open_tokenizer = call.hooks->open_tokenizer;
  if (files.size() != 1 || !detail::is_parquet(files[0].path)) return {files, options};
  if (!call.hooks->read_parquet)
    throw NeedsPython(fmt::format("'{}' is Parquet", files[0].path.string()), "parquet");
  return {call.hooks->read_parquet(files[0].path), options};
}

Model modelOf(const DataCall& call, const Data& data) {
  Model model = load(call.model);
  if (!call.hooks->open_tokenizer && detail::is_text(model, data))
    throw NeedsPython("the data is text", "text");
  if (!call.source_note.empty()) note(call.source_note);
  return model;
}

std::shared_ptr<Dataset> opened(const Data& data, const DatasetOptions& options) {
  const auto* frame = std::get_if<DataFrame>(&data.source());
  return frame != nullptr ? open_dataset(*frame, options)
                          : open_dataset(std::get<std::vector<DataFile>>(data.source()), options);
}

TaskOptions taskOptions(const DataCall& call, const Model& model) {
  checkScaleApplies(call.scale, model.inputs());
  if (!call.loss) return {.prediction = call.prediction};
  if (const std::optional<Loss> known = lossNamed(*call.loss, model, call.reading.ignore_index))
    return {*known, call.prediction};
  const std::vector<std::string> outputs = namesOf(model.outputs());
  if (std::ranges::count(outputs, *call.loss) == 0) {
    throw WrongCall(fmt::format("--loss: expected {} or an output of the model ({}), not '{}'",
                                lossNames(), quotedNames(outputs), *call.loss));
  }
  if (!call.reading.target.empty() || !call.prediction.empty() || call.reading.ignore_index)
    throw WrongCall(
        "where the loss is an output, it has no --target, --prediction or --ignore-index");
  return {*call.loss};
}

RunOptions runOptions(const DataCall& call, const Model& model) {
  return {call.threads, call.device, taskOptions(call, model), note};
}

}  // namespace regrad::cli
