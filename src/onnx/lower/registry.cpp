#include "onnx/lower/registry.hpp"

#include <map>

#include "onnx/format/file.hpp"
#include "onnx/lower/extensions.hpp"
#include "onnx/lower/without_feed.hpp"

namespace regrad::onnx {
namespace {

using Registry = std::map<std::string_view, std::vector<Registration>>;

/// "LowerConv", and for "com.microsoft.Gelu", "LowerMicrosoftGelu".
std::string patternName(std::string_view op) {
  const size_t dot = op.rfind('.');
  if (dot == std::string_view::npos) return fmt::format("Lower{}", op);
  std::string owner(op.substr(0, dot));
  owner.erase(0, owner.rfind('.') + 1);
  owner[0] = static_cast<char>(std::toupper(owner[0]));
  return fmt::format("Lower{}{}", owner, op.substr(dot + 1));
}

Registry buildRegistry() {
  Registry registry;
  for (const OpTable table : opTables()) {
    for (const Op& op : table) {
      registry[op.name].push_back({op, {op.operands, op.attributes}, patternName(op.name)});
    }
  }
  return registry;
}

const Registry& registry() {
  static const Registry kRegistry = buildRegistry();
  return kRegistry;
}

/// "opsets 7 to 9", or "opsets from 11". An op's rows are in order, and leave no gap.
std::string versionsOf(const std::vector<Registration>& rows) {
  const int64_t first = rows.front().op.versions.since;
  const int64_t end = rows.back().op.versions.until;
  return end > kNewestOpset ? fmt::format("opsets from {}", first)
                            : fmt::format("opsets {} to {}", first, end - 1);
}

/// The first node of each op that is not supported.
std::map<std::string, const NodeProto*> unsupportedNodes(const File& file) {
  std::map<std::string, const NodeProto*> nodes;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!findOp(node)) nodes.emplace(node.qualifiedOp(), &node);
  });
  return nodes;
}

std::string explain(const std::string& op, const NodeProto& node) {
  const auto known = registry().find(op);
  if (node.domain == "com.microsoft.nchwc") {
    return fmt::format(
        "{} (its weights are laid out for a processor that the file does not name; optimise the "
        "model at the level ORT_ENABLE_EXTENDED)",
        op);
  }
  if (known == registry().end()) return fmt::format("{} (as in node '{}')", op, node.label());
  if (node.opset == 0) return fmt::format("{} (the model does not import its domain)", op);
  return fmt::format("{} (in opset {}; it is in {})", op, node.opset, versionsOf(known->second));
}

}  // namespace

Values Registration::lower(const OnnxNode& node) const {
  auto* lack = node.graph().observer.target<WithoutFeed>();
  if (lack != nullptr) *lack = {};
  Values results;
  try {
    results = std::visit([&](auto function) { return Values{function(node)}; }, op.lower);
  } catch (const NeedsFeed&) {
    if (lack == nullptr) throw;
    if (lack->culprit == WithoutFeed::kNoCulprit) lack->culprit = node.proto().describe();
    lack->fork = node.proto().is("If") ? node.proto().outputs : Names();
    throw;
  }
  const Extension extension = extensionOf(node.proto().qualifiedOp());
  return extension.withGradient ? extension.withGradient(node, results) : results;
}

const Registration* findOp(const NodeProto& node) {
  const auto rows = registry().find(node.qualifiedOp());
  if (rows == registry().end()) return findAddedOp(node);
  for (const Registration& row : rows->second) {
    if (row.op.versions.contain(node.opset)) return &row;
  }
  return nullptr;
}

Names opNames() {
  Names names;
  for (const auto& [name, rows] : registry()) names.emplace_back(name);
  return names;
}

std::vector<std::string> unsupportedOps(const File& file) {
  Names ops;
  for (const auto& [op, node] : unsupportedNodes(file)) ops.push_back(op);
  return ops;
}

void requireSupported(const File& file) {
  std::string list;
  for (const auto& [op, node] : unsupportedNodes(file)) {
    list += (list.empty() ? "" : ", ") + explain(op, *node);
  }
  require(list.empty(), "the model has ops that are not supported: {}", list);

  for (const ValueInfo& input : file.graph().inputs) {
    if (file.findInitializer(input.name)) continue;
    require(input.otherKind.empty(), "input '{}' is {}, which is not supported", input.name,
            input.otherKind);
    require(input.hasType, "input '{}' has no element type", input.name);
    require(isStorable(input.dtype), "input '{}' holds {}, which is not supported", input.name,
            dtype_name(input.dtype));
  }
}

std::vector<PatternInfo> loweringPatterns() {
  std::vector<PatternInfo> patterns;
  for (const auto& [name, rows] : registry()) {
    patterns.push_back({rows[0].pattern, true, true,
                        fmt::format("Turns {} of {} into primitives.", name, versionsOf(rows))});
  }
  return patterns;
}

}  // namespace regrad::onnx
