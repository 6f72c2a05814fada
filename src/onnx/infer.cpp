#include "onnx/infer.hpp"

#include "onnx/lower.hpp"
#include "onnx/requests.hpp"
#include "onnx/staging.hpp"
#include "ops/containers.hpp"

namespace regrad::onnx {
namespace {

/// The symbols of axes that have no name begin with this.
constexpr char kUnnamed = '\0';

std::map<std::string, TensorInfo> declaredTensors(const File& file) {
  std::map<std::string, TensorInfo> declared;
  for (const TensorInfo& info : file.initializerInfo()) declared.emplace(info.name, info);
  for (const auto* list : {&file.graph().inputs, &file.graph().outputs}) {
    for (const ValueInfo& info : *list) {
      if (info.hasType && (info.has_rank || list == &file.graph().inputs))
        declared.emplace(info.name, info);
    }
  }
  return declared;
}

Dim dimOf(Graph& graph, const Axis& axis) {
  if (const auto* size = std::get_if<int64_t>(&axis)) return *size;
  if (const auto* name = std::get_if<std::string>(&axis)) return graph.symbol(*name);
  return graph.symbol(kUnnamed + std::to_string(graph.size()));
}

Axis axisOf(Dim dim) {
  if (dim.isStatic()) return dim.get();
  if (!dim.value().is(kSymbol)) return std::monostate{};
  const std::string& name = dim.value().node().text("name");
  return name.starts_with(kUnnamed) ? Axis() : Axis(name);
}

std::map<std::string, TensorInfo> loweredTensors(const File& file) {
  requireSupported(file);
  Graph graph;
  graph.observer = WithoutFeed();
  LowerOptions options;
  for (const TensorInfo& input : file.inputs()) {
    const Value value = options.bindings[input.name] = inputOf(graph, input);
    if (!value) return {};
  }
  std::map<std::string, TensorInfo> found;
  try {
    RuleCounts counts;
    for (const auto& [name, value] : lower(file, graph, options, counts).tensors) {
      TensorInfo& info = found[name] = infoOf(name, value.type());
      if (ops::isContainer(value)) info.kind = TensorView::Kind::sequence;
    }
  } catch (const NeedsFeed&) {
    return {};
  }
  return found;
}

TensorInfo guess(const File& file, const std::string& name,
                 const std::map<std::string, TensorInfo>& known) {
  for (const ValueInfo& output : file.graph().outputs) {
    if (output.name == name && output.hasType) return output;
  }
  TensorInfo info{.name = name, .has_rank = false};
  const std::set<std::string> sources = ancestors(file, {name});
  const auto source = std::ranges::find_if(known, [&](const auto& entry) {
    return sources.contains(entry.first) && isFloat(entry.second.dtype);
  });
  if (source != known.end()) info.dtype = source->second.dtype;
  return info;
}

}  // namespace

std::vector<TensorInfo> inferTensors(const File& file, const Names& names) {
  std::map<std::string, TensorInfo> known = declaredTensors(file);
  if (!std::ranges::all_of(names, [&](const std::string& name) { return known.contains(name); })) {
    known.merge(loweredTensors(file));
  }
  std::vector<TensorInfo> infos;
  for (const std::string& name : names) {
    infos.push_back(known.contains(name) ? known.at(name) : guess(file, name, known));
  }
  return infos;
}

Value inputOf(Graph& graph, const TensorInfo& info) {
  if (!info.has_rank || info.kind != TensorView::Kind::tensor || info.optional) return {};
  Shape shape;
  for (const Axis& axis : info.shape) shape.push_back(dimOf(graph, axis));
  return graph.input(info.name, {info.dtype, shape});
}

TensorInfo infoOf(const std::string& name, const Type& type) {
  TensorInfo info{name, type.dtype};
  for (const Dim dim : type.shape) info.shape.push_back(axisOf(dim));
  return info;
}

}  // namespace regrad::onnx
