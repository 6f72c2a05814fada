#include "commands.hpp"
#include "json.hpp"
#include "terminal.hpp"

namespace regrad::cli {

void execute(const PatternsCall& call) {
  if (call.json) return printJson(patterns());
  std::vector<Row> rows;
  for (const PatternInfo& pattern : patterns()) {
    const char* optional_state = pattern.enabled ? "on" : "off";
    rows.push_back(
        {pattern.name, pattern.mandatory ? "mandatory" : optional_state, pattern.summary});
  }
  printTable(rows);
}

}  // namespace regrad::cli
