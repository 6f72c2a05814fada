#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "files.hpp"
#include "inputs.hpp"
#include "json.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

constexpr int64_t kShown = 10;

std::vector<std::string> resultNames(const RunCall& call, const Model& model) {
  std::vector<std::string> names = namesOf(model.outputs());
  for (const std::string& anchor : call.anchors) {
    if (std::ranges::find(names, anchor) == names.end()) names.push_back(anchor);
  }
  return names;
}

void checkFormat(const std::string& path, const std::vector<std::string>& names) {
  if (formatOf(path) == RowWriter::Format::npy && names.size() != 1) {
    throw WrongCall(fmt::format("an npy file holds one array, and the results are {}; name an npz",
                                quotedNames(names)));
  }
}

/// Adds the tensors within a result: y[0] of a sequence, y.keys and y.values of a map.
void unfold(const std::string& name, const Tensor& result, NamedTensors& tensors) {
  if (result.kind() == Tensor::Kind::tensor) tensors.emplace_back(name, result);
  for (size_t i = 0; i < result.items().size(); ++i) {
    const bool is_map = result.kind() == Tensor::Kind::map;
    unfold(name + (!is_map  ? fmt::format("[{}]", i)
                   : i == 0 ? ".keys"
                            : ".values"),
           result.items()[i], tensors);
  }
}

/// Adds a column for each key, if the result is a map for each row, as a ZipMap's is.
bool addColumnsOfMaps(const std::string& name, const Tensor& result, NamedTensors& columns) {
  const std::span<const Tensor> rows = result.items();
  if (rows.empty() || rows[0].kind() != Tensor::Kind::map) return false;
  const Tensor& keys = rows[0].items()[0];
  for (int64_t k = 0; k < keys.size(); ++k) {
    Tensor column(DType::float32, {std::ssize(rows)});
    for (size_t row = 0; row < rows.size(); ++row)
      column.mutable_values<float>()[row] = rows[row].items()[1].values<float>()[k];
    const auto spelled = [&](auto all) { return fmt::format("{}_{}", name, all[k]); };
    columns.emplace_back(withValues(keys, spelled), column);
  }
  return true;
}

void write(const std::string& path, const NamedTensors& results) {
  NamedTensors tensors;
  const bool is_numpy = formatOf(path) >= RowWriter::Format::npy;
  for (const auto& [name, result] : results) {
    if (is_numpy || !addColumnsOfMaps(name, result, tensors)) unfold(name, result, tensors);
  }
  for (const auto& [name, array] : tensors) {
    if (!is_numpy || array.dtype() < DType::bfloat16) continue;
    note(fmt::format("'{}' is written as float32, since NumPy's files have no {}", name,
                     dtype_name(array.dtype())));
  }
  const std::unique_ptr<RowWriter> writer = RowWriter::open(path);
  writer->add(is_numpy ? forNumpy(tensors) : tensors);
  writer->commit();
}

std::string firstValues(const Tensor& array) {
  const TensorView first(array.dtype(), array.data(), {std::min(array.size(), kShown)});
  const std::string text = withValues(first, []<class T>(std::span<const T> values) {
    if (std::is_same_v<T, std::string_view> && !values.empty())
      return fmt::format("\"{}\"", fmt::join(values, "\" \""));
    constexpr const char* kFormat = std::is_floating_point_v<T> ? "{:g}" : "{}";
    return fmt::format(kFormat, fmt::join(values, " "));
  });
  return array.size() > kShown ? text + " ..." : text;
}

void print(const NamedTensors& results, bool with_values) {
  std::vector<Row> rows;
  for (const auto& [name, result] : results) {
    if (result.kind() == Tensor::Kind::sequence) {
      rows.push_back({name, fmt::format("sequence of {}", result.items().size())});
    } else if (result.kind() != Tensor::Kind::tensor) {
      rows.push_back({name, std::string(kindName(result.kind()))});
    }
    NamedTensors tensors;
    unfold(name, result, tensors);
    for (const auto& [part, array] :
         std::span(tensors).first(std::min<size_t>(tensors.size(), kShown))) {
      rows.push_back({part, std::string(dtype_name(array.dtype())), shapeText(array.shape())});
      if (with_values) rows.back().push_back(firstValues(array));
    }
    if (std::ssize(tensors) > kShown) rows.push_back({"..."});
  }
  printTable(rows);
}

}  // namespace

void execute(const RunCall& call) {
  const Model model = load(call.model);
  const std::vector<std::string> names = resultNames(call, model);
  if (call.output) {
    checkOutput("--output", *call.output, model, call.inputs);
    checkFormat(*call.output, names);
  }
  InferenceSession session(
      model, {.threads = call.threads, .device = call.device, .anchors = call.anchors});

  const Tensors inputs = readInputs(call, call.inputs, model, Missing::refused);
  const Tensors arrays = session.run(Feed(inputs.begin(), inputs.end()));
  warn(session.take_warnings());

  NamedTensors results;
  for (const std::string& name : names) results.emplace_back(name, arrays.at(name));
  if (call.output) write(*call.output, results);
  if (call.json) return printJson(results, !call.output);
  print(results, !call.output);
}

}  // namespace regrad::cli
