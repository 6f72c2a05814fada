#include <fmt/core.h>

#include <sstream>

#include "json.hpp"
#include "probe.hpp"
#include "terminal.hpp"

namespace regrad::cli {

void execute(const GraphCall& call) {
  const Report report = probe(call, load(call.model), false, [] { return false; });
  const std::string& graph = call.dot ? report.dot : report.graph;
  if (call.json) return printJson(graph, report.patterns);
  std::istringstream lines(graph);
  for (std::string line; std::getline(lines, line);) fmt::print("{}\n", harmless(line));
}

}  // namespace regrad::cli
