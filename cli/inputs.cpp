#include "inputs.hpp"

#include <fmt/core.h>

#include <numeric>

#include "adapt.hpp"
#include "data_call.hpp"
#include "files.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {

namespace {

Tensors allRows(const SessionCall& call, const std::string& file, const Model& model) {
  DataCall whole;
  static_cast<SessionCall&>(whole) = call;
  const Data data = dataOf(whole, "--input", {file});
  DatasetOptions options = dataset_options(model, {}, data.options());
  options.targets.clear();
  const std::shared_ptr<Dataset> dataset = opened(data, options);
  for (const std::string& sentence : dataset->info().notes) note("--input: " + sentence);
  std::vector<int64_t> rows(dataset->rows());
  std::iota(rows.begin(), rows.end(), 0);
  return dataset->read(rows, std::nullopt);
}

}  // namespace

Tensors readInputs(const SessionCall& call, const std::vector<std::string>& uses,
                   const Model& model, Missing missing) {
  const std::vector<TensorInfo> inputs = model.inputs();
  checkScaleApplies(call.scale, inputs);
  if (uses.size() == 1 && detail::holds_table_or_images(uses[0]))
    return allRows(call, uses[0], model);
  const Preprocessing known = detail::stored_preprocessing(model);
  const GivenArrays given("--input", uses);
  const std::vector<std::string> names = given.others({});
  const bool any_name = inputs.size() == 1 && names.size() == 1 && !given.namedByUser(names[0]);

  Tensors arrays;
  for (const TensorInfo& input : inputs) {
    const std::string& name = any_name ? names[0] : input.name;
    if (!given.has(name) && (input.optional || missing == Missing::allowed)) continue;
    if (!given.has(name)) {
      given.failMissing(fmt::format("the input '{}'", input.name),
                        fmt::format("pass --input {}=FILE", input.name));
    }
    std::optional<double> scale = call.scale;
    if (!scale && known.scale && isFloating(input.dtype)) scale = known.scale_for(given.at(name));
    arrays[input.name] = adapt(fmt::format("--input '{}'", name), given.at(name), input, scale);
  }
  given.reportUnused(any_name ? names : namesOf(inputs));
  return arrays;
}

}  // namespace regrad::cli
