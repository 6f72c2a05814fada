#include "onnx/infer.hpp"

#include "onnx/lower.hpp"

namespace regrad::onnx {
namespace {

/// The symbols of axes that have no name begin with this.
constexpr char kUnnamed = '\0';

std::map<std::string, TensorInfo> declaredTensors(const File& file) {
  std::map<std::string, TensorInfo> declared;
  for (const TensorInfo& info : file.initializerInfo()) declared.emplace(info.name, info);
  for (const auto* list : {&file.graph().inputs, &file.graph().outputs}) {
    for (const ValueInfo& info : *list) {
      if (info.hasType) declared.emplace(info.name, info);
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
  LowerOptions options;
  for (const TensorInfo& input : file.inputs()) {
    if (!input.has_rank || input.kind != TensorView::Kind::tensor) return {};
    Shape shape;
    for (const Axis& axis : input.shape) shape.push_back(dimOf(graph, axis));
    options.bindings[input.name] = graph.input(input.name, {input.dtype, shape});
  }
  std::map<std::string, TensorInfo> found;
  try {
    RuleCounts counts;
    for (const auto& [name, value] : lower(file, graph, options, counts).tensors) {
      TensorInfo& info = found[name] = {name, value.dtype()};
      for (const Dim dim : value.shape()) info.shape.push_back(axisOf(dim));
    }
  } catch (const NeedsFeed&) {
    return {};
  }
  return found;
}

}  // namespace

std::vector<TensorInfo> inferTensors(const File& file, const Names& names) {
  std::map<std::string, TensorInfo> known = declaredTensors(file);
  if (!std::ranges::all_of(names, [&](const std::string& name) { return known.contains(name); })) {
    known.merge(loweredTensors(file));
  }
  std::vector<TensorInfo> infos;
  for (const std::string& name : names) {
    infos.push_back(
        known.try_emplace(name, TensorInfo{.name = name, .has_rank = false}).first->second);
  }
  return infos;
}

}  // namespace regrad::onnx
