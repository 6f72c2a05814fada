#include <fmt/core.h>

#include "commands.hpp"
#include "json.hpp"
#include "terminal.hpp"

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
    rows.push_back({info.name, std::string(dtype_name(info.dtype)), shapeText(info)});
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

uint64_t countValues(const std::vector<TensorInfo>& weights) {
  uint64_t total = 0;
  for (const TensorInfo& weight : weights) {
    uint64_t values = 1;
    for (const Axis& axis : weight.shape) values *= std::get<int64_t>(axis);
    total += values;
  }
  return total;
}

}  // namespace

void execute(const InfoCall& call) {
  const Model model = load(call.model);
  if (call.json) return printJson(model);

  printSection("Inputs", tensorRows(model.inputs()));
  printSection("Outputs", tensorRows(model.outputs()));
  const std::vector<TensorInfo> weights = model.weight_info();
  if (weights.empty()) fmt::print("No weights would train\n");
  printSection(fmt::format("Weights that would train ({} values)", countValues(weights)),
               tensorRows(weights));
  printSection("Opsets", numberRows(model.opsets()));
  printSection("Ops", numberRows(model.op_counts()));
  printSection("Unsupported ops", textRows(model.unsupported_ops()));
  printSection("Warnings", textRows(model.warnings()));
}

}  // namespace regrad::cli
