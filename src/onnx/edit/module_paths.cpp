#include "onnx/edit/module_paths.hpp"

#include <re2/re2.h>

#include <sstream>

#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

/// The pattern's group, where it is first found in the text; or "".
std::string captured(const std::string& text, const RE2& pattern) {
  std::string group;
  return RE2::PartialMatch(text, pattern, &group) ? group : "";
}

/// The metadata_props in `field`, as lines of "key: value".
std::string propertyLines(const Message& owner, int field) {
  std::string lines;
  for (const Message& entry : owner.children(field))
    lines += entry.text(EntryField::key) + ": " + entry.text(EntryField::value) + "\n";
  return lines;
}

}  // namespace

bool namesModule(std::string_view name, std::string_view path) {
  return !name.empty() && path.ends_with(name) &&
         (name.size() == path.size() || path[path.size() - name.size() - 1] == '.');
}

// In a composed model the name of the part comes first. Optimisers add to the op's name at the end.
std::string scopePath(const std::string& name) {
  static const RE2 kScopes(
      R"(^(?:.*//|/)(.*?)/(?:(?:MatMul|Gemm|Einsum|Conv)(?:_[^/]*)?/.*|[^/]*)$)");
  std::istringstream scopes(captured(name, kScopes));
  std::string path, last;
  for (std::string scope; std::getline(scopes, scope, '/'); last = scope) {
    // A member of a Sequential repeats its name: /features/features.0/Conv.
    const bool repeats = !last.empty() && scope.starts_with(last + ".");
    path += repeats ? scope.substr(last.size()) : (path.empty() ? "" : ".") + scope;
  }
  return path;
}

std::string parameterNamed(const std::string& initializer) {
  static const RE2 kParameter(R"(([^/]+\.(?:weight|bias))(?:_merged_\d+)?$)");
  return captured(initializer, kParameter);
}

ModulePaths::ModulePaths(const File& file) {
  constexpr int kProperties = 4;
  static const RE2 kFolded(R"(optimizer\.folded_from: .*?'([^']+)\.weight')");
  for (const Message& info : file.message().child(ModelField::graph).children(kValueInfoField)) {
    std::string module = captured(propertyLines(info, kProperties), kFolded);
    if (!module.empty()) foldedFrom_[info.text(ValueInfoField::name)] = std::move(module);
  }
}

// The node comes before its weight, which may be named after an embedding that it is tied to.
std::string ModulePaths::of(const Message& stored, const NodeProto& layer,
                            const std::string& weight) const {
  constexpr int kProperties = 9;
  static const RE2 kInnermost(R"(onnx\.name_scopes: .*'([^']*)', '[^']*'\])");
  // Quantisers add to the weight's name.
  static const RE2 kUnquantised(R"(^(.*?)(?:(?:_DQ)?_Q\d|_quantized|_Bnb4)?$)");
  static const RE2 kOwner(R"(([^/]+?)(?:\.MatMul)?\.weight(?:_\w+)?$)");
  const auto folded = foldedFrom_.find(captured(weight, kUnquantised));
  for (const std::string& path :
       {captured(propertyLines(stored, kProperties), kInnermost), scopePath(layer.name),
        folded != foldedFrom_.end() ? folded->second : "", captured(weight, kOwner),
        scopePath(layer.outputs[0])}) {
    if (!path.empty()) return path;
  }
  return "";
}

}  // namespace regrad::onnx
