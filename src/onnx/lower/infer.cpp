#include "onnx/lower/infer.hpp"

#include <unordered_set>

#include "onnx/lower/lower.hpp"
#include "onnx/lower/requests.hpp"
#include "onnx/lower/without_feed.hpp"
#include "ops/containers.hpp"

namespace regrad::onnx {
namespace {

using Infos = std::map<std::string, TensorInfo>;

constexpr const char* kUnnamed = "?";
/// The symbol of an axis is its name. Where that is taken, this mark and a number follow.
constexpr char kMark = '#';

std::string flatSymbol(const std::string& input) { return kMark + input + kMark; }

Infos givenTensors(const File& file) {
  Infos given;
  for (const TensorInfo& info : file.initializerInfo()) given.emplace(info.name, info);
  for (const ValueInfo& info : file.graph().inputs) {
    if (info.hasType) given.emplace(info.name, info);
  }
  return given;
}

Infos declaredOutputs(const File& file) {
  Infos declared;
  for (const ValueInfo& info : file.graph().outputs) {
    if (info.hasType) declared.emplace(info.name, info);
  }
  return declared;
}

Dim dimOf(Graph& graph, const Axis& axis) {
  if (const auto* size = std::get_if<int64_t>(&axis)) return *size;
  const auto* given = std::get_if<std::string>(&axis);
  const std::string name = given != nullptr ? *given : kUnnamed;
  const int64_t before = graph.size();
  if (name.find(kMark) == std::string::npos) {
    const Dim plain = graph.symbol(name);
    if (graph.size() > before) return plain;
  }
  return graph.symbol(fmt::format("{}{}{}", name, kMark, before));
}

/// A size has a name if it is an axis of that name, or a choice among such, as broadcasting makes.
Axis axisOf(Dim dim) {
  if (dim.isStatic()) return dim.get();
  std::set<std::string> names;
  std::unordered_set<Value> seen;
  for (Values open = {dim.value()}; !open.empty();) {
    const Value size = open.back();
    open.pop_back();
    if (!seen.insert(size).second) continue;
    if (size.is(kSymbol)) {
      const std::string& symbol = size.node().text("name");
      names.insert(symbol.substr(0, symbol.rfind(kMark)));
    } else if (size.node().op().scalar == Scalar::select) {
      open.push_back(size.operand(1));
      open.push_back(size.operand(2));
    } else {
      return std::monostate{};
    }
  }
  return names.size() == 1 && *names.begin() != kUnnamed ? Axis(*names.begin()) : Axis();
}

/// Nothing, where that needs a feed.
Infos loweredTensors(const File& file, const Names& names) {
  Graph graph;
  graph.observer = WithoutFeed();
  LowerOptions options;
  for (const TensorInfo& input : file.inputs()) {
    const Value value = options.bindings[input.name] = inputOf(graph, input);
    if (!value) return {};
  }
  Infos found;
  try {
    RuleCounts counts;
    const Lowered lowered = lower(file, graph, options, counts);
    for (const std::string& name : names) {
      const auto tensor = lowered.tensors.find(name);
      if (tensor == lowered.tensors.end()) continue;
      TensorInfo& info = found[name] = infoOf(name, tensor->second.type());
      if (ops::isContainer(tensor->second)) info.kind = TensorView::Kind::sequence;
    }
  } catch (const NeedsFeed&) {
    return {};
  }
  return found;
}

DType guessType(const File& file, const std::string& name, const Infos& known) {
  const std::set<std::string> sources = ancestors(file, {name});
  const auto source = std::ranges::find_if(known, [&](const auto& entry) {
    return sources.contains(entry.first) && isFloat(entry.second.dtype);
  });
  return source != known.end() ? source->second.dtype : DType::float32;
}

std::vector<TensorInfo> completed(const File& file, const Names& names, Infos known) {
  const Infos declared = declaredOutputs(file);
  Names missing;
  std::ranges::copy_if(names, std::back_inserter(missing),
                       [&](const std::string& name) { return !known.contains(name); });
  try {
    if (!missing.empty()) {
      requireSupported(file);
      known.merge(loweredTensors(file, missing));
    }
  } catch (const Error&) {
    // The fault may lie in a branch that no feed takes. If not, a session will name it.
    const auto hasType = [&](const std::string& name) { return declared.contains(name); };
    if (!std::ranges::all_of(missing, hasType)) throw;
  }
  std::vector<TensorInfo> infos;
  for (const std::string& name : names) {
    const auto hint = declared.find(name);
    if (known.contains(name)) {
      const TensorInfo& info = known.at(name);
      infos.push_back(hint == declared.end() ? info : withAxisNames(info, hint->second));
      continue;
    }
    TensorInfo& info = infos.emplace_back(
        hint != declared.end() ? hint->second : TensorInfo{name, guessType(file, name, known)});
    info.has_rank = false;
    info.shape.clear();
  }
  return infos;
}

}  // namespace

std::vector<TensorInfo> computedTensors(const File& file, const Names& names) {
  return completed(file, names, givenTensors(file));
}

std::vector<TensorInfo> inferTensors(const File& file, const Names& names) {
  const Infos declared = declaredOutputs(file);
  std::vector<TensorInfo> infos = computedTensors(file, names);
  for (TensorInfo& info : infos) {
    const auto hint = declared.find(info.name);
    if (hint == declared.end()) continue;
    if (!info.has_rank || info.kind != TensorView::Kind::tensor) info = hint->second;
    if (info.shape.size() != hint->second.shape.size()) continue;
    for (size_t i = 0; i < info.shape.size(); ++i) {
      if (!std::holds_alternative<int64_t>(info.shape[i])) info.shape[i] = hint->second.shape[i];
    }
  }
  return infos;
}

std::vector<TensorInfo> declaredTensors(const File& file, const Names& names) {
  Infos known = givenTensors(file);
  for (const auto& [name, info] : declaredOutputs(file)) {
    if (info.has_rank) known.emplace(name, info);
  }
  return completed(file, names, std::move(known));
}

Value inputOf(Graph& graph, const TensorInfo& info) {
  if (!info.has_rank || info.kind != TensorView::Kind::tensor || info.optional) return {};
  Shape shape;
  for (const Axis& axis : info.shape) shape.push_back(dimOf(graph, axis));
  return graph.input(info.name, {info.dtype, shape});
}

Value flatInputOf(Graph& graph, const TensorInfo& info) {
  return graph.input(info.name, {info.dtype, {graph.symbol(flatSymbol(info.name))}});
}

bool isFlatInput(Value value) {
  if (!value.is(kInput) || value.rank() != 1) return false;
  const Value size = value.dim(0).value();
  return size && size.is(kSymbol) &&
         size.node().text("name") == flatSymbol(value.node().text("name"));
}

TensorInfo infoOf(const std::string& name, const Type& type) {
  TensorInfo info{name, type.dtype};
  for (const Dim dim : type.shape) info.shape.push_back(axisOf(dim));
  return info;
}

TensorInfo withAxisNames(TensorInfo computed, const TensorInfo& declared) {
  if (computed.shape.size() != declared.shape.size()) return computed;
  for (size_t i = 0; Axis & axis : computed.shape) {
    const Axis& hint = declared.shape[i++];
    if (!std::holds_alternative<int64_t>(axis) && std::holds_alternative<std::string>(hint))
      axis = hint;
  }
  return computed;
}

}  // namespace regrad::onnx
