#include "ir/dot.hpp"

#include <unordered_map>

#include "ir/graph.hpp"

namespace regrad {
namespace {

/// Names come from files. Graphviz gives a meaning to quotes, backslashes and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == 0x7f) {
      result += fmt::format("\\\\x{:02x}", static_cast<int>(letter));
    } else if (letter == '&') {
      result += "&amp;";
    } else {
      if (letter == '"' || letter == '\\') result += '\\';
      result += letter;
    }
  }
  return result;
}

std::string labelOf(const Node& node) {
  std::string label = escaped(node.is(kInput) ? InputKey::of(node).describe() : node.op().name);
  for (const Type& type : node.types()) label += "\\n" + escaped(toString(type));
  return node.origin() && !node.is(kInput) ? label + "\\n" + escaped(*node.origin()) : label;
}

}  // namespace

void DotGraph::add(const Values& results, const std::vector<std::string>& names) {
  std::unordered_map<const Node*, size_t> numbers;
  const auto connect = [&](Value from, size_t to) {
    const auto known = numbers.find(&from.node());
    if (known != numbers.end()) body_ += fmt::format("  n{} -> n{};\n", known->second, to);
  };
  const auto draw = [&](const std::string& label, bool isEnd) {
    body_ += fmt::format("  n{} [label=\"{}\"{}];\n", nodes_, label, isEnd ? ", shape=oval" : "");
    return nodes_++;
  };
  const auto isLiteral = [](const Node& node) {
    return node.is(kConstant) && node.shape().empty();
  };
  for (const Node* node : nodesBehind(results, isLiteral)) {
    const size_t number = numbers[node] = draw(labelOf(*node), node->is(kInput));
    for (const Value input : node->inputs()) connect(input, number);
  }
  for (size_t i = 0; i < std::min(results.size(), names.size()); ++i) {
    connect(results[i], draw(escaped(names[i]), true));
  }
}

std::string DotGraph::text() const { return "digraph {\n  node [shape=box];\n" + body_ + "}\n"; }

}  // namespace regrad
