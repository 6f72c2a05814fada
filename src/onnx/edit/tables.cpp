#include "onnx/edit/tables.hpp"

#include <unordered_map>

#include "onnx/edit/uses.hpp"

namespace regrad::onnx {

std::set<std::string> lookupTables(const File& file) {
  const std::vector<TensorInfo> initializers = file.initializerInfo();
  std::unordered_map<std::string, const TensorInfo*> sources;
  for (const TensorInfo& info : initializers) sources[info.name] = &info;
  std::set<std::string> tables, others;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = sources.find(node.inputs[i]);
      if (found == sources.end() || isOneOf(node, {"Shape", "Size"})) continue;
      const TensorInfo* source = found->second;
      if (!node.outputs.empty() && isOneOf(node, {"Identity", "Cast"})) {
        sources.try_emplace(node.outputs[0], source);
        continue;
      }
      const bool looksUp =
          node.is("Gather") && i == 0 &&
          (node.integer("axis", 0) == 0 || node.integer("axis", 0) == -std::ssize(source->shape));
      (looksUp ? tables : others).insert(source->name);
    }
  });
  std::erase_if(tables, [&](const std::string& name) { return others.contains(name); });
  return tables;
}

}  // namespace regrad::onnx
