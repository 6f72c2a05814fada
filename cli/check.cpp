#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "derivative_calls.hpp"
#include "inputs.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"

namespace regrad::cli {
namespace {

std::string quoted(const std::string& name) {
  std::string text;
  for (const char letter : harmless(name)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return '"' + text + '"';
}

void printAsJson(const std::vector<Comparison>& comparisons, bool passed) {
  std::vector<std::string> entries;
  entries.reserve(comparisons.size());
  for (const Comparison& c : comparisons) {
    entries.push_back(fmt::format(
        R"({{"tensor":{},"against":"{}","error":{},"tolerance":{},"passed":{}}})", quoted(c.tensor),
        c.against, std::isfinite(c.error) ? fmt::to_string(c.error) : "null", c.tolerance,
        c.passed()));
  }
  fmt::print("{{\"passed\":{},\"comparisons\":[{}]}}\n", passed, fmt::join(entries, ","));
}

}  // namespace

void execute(const CheckCall& call) {
  const Model model = load(call.model);
  const Tensors inputs = readInputs(call, call.inputs, model, Missing::allowed);
  const std::vector<Comparison> comparisons =
      check_model(model, {{inputs.begin(), inputs.end()}, call.wrt, call.threads, call.device});
  const auto failed = std::ranges::count(comparisons, false, &Comparison::passed);

  std::vector<Row> rows = {{"tensor", "against", "error", "tolerance", ""}};
  for (const Comparison& c : comparisons) {
    rows.push_back({c.tensor, c.against, fmt::format("{:.1e}", c.error),
                    fmt::format("{:.1e}", c.tolerance), c.passed() ? "ok" : "FAILED"});
  }
  call.json ? printAsJson(comparisons, failed == 0) : printTable(rows);
  if (failed > 0)
    throw Error(fmt::format("{} of {} comparisons failed", failed, comparisons.size()));
}

}  // namespace regrad::cli
