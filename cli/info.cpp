#include <fmt/core.h>

#include "commands.hpp"
#include "json.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

void printSection(const std::string& title, const std::vector<Row>& rows) {
  if (rows.empty()) return;
  fmt::print("{}\n", title);
  printTable(rows, "  ");
}

std::vector<Row> tensorRows(const std::vector<TensorInfo>& infos) {
  std::vector<Row> rows;
  rows.reserve(infos.size());
  for (const TensorInfo& info : infos) {
    rows.push_back({info.name, std::string(dtype_name(info.dtype)), detail::shape_text(info)});
    if (info.kind != TensorView::Kind::tensor)
      rows.back()[1] = fmt::format("{} of {}", kindName(info.kind), rows.back()[1]);
    if (info.optional) rows.back().emplace_back("optional");
  }
  return rows;
}

/// Only the default domain has an empty name.
std::vector<Row> numberRows(const std::map<std::string, int64_t>& numbers) {
  std::vector<Row> rows;
  rows.reserve(numbers.size());
  for (const auto& [name, number] : numbers) {
    rows.push_back({name.empty() ? "ai.onnx" : name, std::to_string(number)});
  }
  return rows;
}

std::vector<Row> textRows(const std::vector<std::string>& lines) {
  std::vector<Row> rows;
  rows.reserve(lines.size());
  for (const std::string& line : lines) rows.push_back({line});
  return rows;
}

/// One row for each reason, since a large model has hundreds of shapes and axes.
std::vector<Row> reasonRows(const std::map<std::string, std::string>& reasons) {
  constexpr size_t kShown = 4;
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [name, reason] : reasons) by_reason[reason].push_back(name);
  std::vector<Row> rows;
  for (auto& [reason, names] : by_reason) {
    const size_t more = names.size() - std::min(names.size(), kShown);
    names.resize(names.size() - more);
    rows.push_back(
        {reason, quotedNames(names) + (more > 0 ? fmt::format(" and {} more", more) : "")});
  }
  return rows;
}

}  // namespace

void execute(const InfoCall& call) {
  const Model model = load(call.model);
  if (call.json) return printJson(model);

  printSection("Inputs", tensorRows(model.inputs()));
  printSection("Outputs", tensorRows(model.outputs()));
  printSection("Task", taskRows(model));
  const std::vector<TensorInfo> weights = model.weight_info();
  if (weights.empty()) fmt::print("No weights would train\n");
  printSection(fmt::format("Weights that would train ({} values)", countValues(weights)),
               tensorRows(weights));
  printSection("Initializers that would not train, and why", reasonRows(model.non_weights()));
  printSection("Opsets", numberRows(model.opsets()));
  printSection("Ops", numberRows(model.op_counts()));
  printSection("Unsupported ops", textRows(model.unsupported_ops()));
  printSection("Warnings", textRows(model.warnings()));
  printSection("Warnings for training", textRows(model.training_warnings()));
}

}  // namespace regrad::cli
