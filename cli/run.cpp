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
  if (path.ends_with(".npy") && names.size() != 1) {
    throw WrongCall(fmt::format("an npy file holds one array, and the results are {}; name an npz",
                                quotedNames(names)));
  }
}

/// Adds the tensors within a result: y[0] of a sequence, y.keys and y.values of a map.
void unfold(const std::string& name, const Tensor& result, Results& tensors) {
  if (result.kind() == Tensor::Kind::tensor) tensors.emplace_back(name, result);
  for (size_t i = 0; i < result.items().size(); ++i) {
    const bool is_map = result.kind() == Tensor::Kind::map;
    unfold(name + (!is_map  ? fmt::format("[{}]", i)
                   : i == 0 ? ".keys"
                            : ".values"),
           result.items()[i], tensors);
  }
}

void write(const std::string& path, const Results& results) {
  Results tensors;
  for (const auto& [name, result] : results) unfold(name, result, tensors);
  Tensors arrays(tensors.begin(), tensors.end());
  for (auto& [name, array] : arrays) {
    if (array.dtype() < DType::bfloat16) continue;
    note(fmt::format("'{}' is written as float32, since NumPy's files have no {}", name,
                     dtype_name(array.dtype())));
    array = convert(array, DType::float32);
  }
  if (!path.ends_with(".npy")) return write_npz(path, arrays);
  if (arrays.size() != 1)
    throw Error("an npy file holds one array, and the result is not one; name an npz");
  write_npy(path, arrays.begin()->second);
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

void print(const Results& results, bool with_values) {
  std::vector<Row> rows;
  for (const auto& [name, result] : results) {
    if (result.kind() == Tensor::Kind::sequence) {
      rows.push_back({name, fmt::format("sequence of {}", result.items().size())});
    } else if (result.kind() != Tensor::Kind::tensor) {
      rows.push_back({name, std::string(kindName(result.kind()))});
    }
    Results tensors;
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
    checkFormat(*call.output, names);
    checkOutput("--output", *call.output, model, call.inputs);
  }
  InferenceSession session(
      model, {.threads = call.threads, .device = call.device, .anchors = call.anchors});

  const Tensors inputs = readInputs(call.inputs, call.scale, model.inputs(), Missing::refused);
  const Tensors arrays = session.run(Feed(inputs.begin(), inputs.end()));
  warn(session.take_warnings());

  Results results;
  for (const std::string& name : names) results.emplace_back(name, arrays.at(name));
  if (call.output) write(*call.output, results);
  if (call.json) return printJson(results, !call.output);
  print(results, !call.output);
}

}  // namespace regrad::cli
