#include <algorithm>

#include "model/any_batch.hpp"
#include "model/builder_graph.hpp"
#include "model/decoders/default_inputs.hpp"
#include "model/model_access.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/lower.hpp"

namespace regrad {
namespace {

bool isFixedAtOne(const TensorInfo& info) {
  return !info.shape.empty() && info.shape[0] == Axis(1);
}

/// Throws where it is known not to fit, but for a batch of more than a declared 1.
void requireLike(const onnx::ValueInfo& declared, const TensorInfo& given) {
  if (!given.has_rank || !declared.hasType || declared.kind != TensorView::Kind::tensor) return;
  const auto mayEqual = [](const Axis& a, const Axis& b) {
    return !std::holds_alternative<int64_t>(a) || !std::holds_alternative<int64_t>(b) || a == b;
  };
  std::vector<Axis> shape = declared.shape;
  if (isFixedAtOne(declared)) shape[0] = Axis();
  const bool fits = !declared.has_rank || std::ranges::equal(shape, given.shape, mayEqual);
  require(fits && declared.dtype == given.dtype, "its input '{}' is {}{}, but {}{} is given",
          declared.name, dtype_name(declared.dtype), detail::shape_text(declared),
          dtype_name(given.dtype), detail::shape_text(given));
}

void requireInputs(const onnx::File& file, const NamedExpressions& given) {
  onnx::Names names, missing;
  for (const TensorInfo& input : file.graph().inputs) names.push_back(input.name);
  for (const auto& [name, value] : given) {
    require(std::ranges::count(names, name) > 0, "it has no input '{}'; its inputs are {}{}", name,
            quotedList(names), didYouMean(name, names));
  }
  for (const onnx::ValueInfo& input : file.graph().inputs) {
    if (given.contains(input.name)) {
      requireLike(input, given.at(input.name).info());
    } else if (!input.optional && file.findInitializer(input.name) == nullptr) {
      missing.push_back(input.name);
    }
  }
  require(missing.empty(), "it also needs the input{} {}", missing.size() > 1 ? "s" : "",
          quotedList(missing));
}

/// The inputs that are declared with a batch of 1, and may be given more.
onnx::Names widenedInputs(const onnx::File& file, const NamedExpressions& given) {
  onnx::Names names;
  for (const TensorInfo& input : file.inputs()) {
    if (!given.contains(input.name) || !isFixedAtOne(input)) continue;
    const TensorInfo info = given.at(input.name).info();
    if (info.has_rank && !isFixedAtOne(info)) names.push_back(input.name);
  }
  return names;
}

/// The name in the whole of each tensor of a call.
std::map<std::string, std::string> namesInCall(const onnx::File& file, const onnx::Part& part,
                                               const std::string& prefix) {
  std::set<std::string> own;
  onnx::collectNames(file.graph(), own);
  std::map<std::string, std::string> names;
  for (const std::string& name : own)
    names[name] = (file.findInitializer(name) != nullptr ? part.prefix() : prefix) + name;
  return names;
}

/// The type that an empty Optional must state.
onnx::AttributeProto typeWithin(TensorInfo info) {
  info.optional = false;
  std::string bytes;
  onnx::infoMessage(info).child(onnx::ValueInfoField::type).write([&](auto piece) {
    bytes += onnx::asChars({piece});
  });
  return {.name = "type", .type = onnx::AttributeType::type, .strings = {bytes}};
}

}  // namespace

NamedExpressions Builder::call(const Model& model, const NamedExpressions& inputs,
                               const CallOptions& options) {
  return owner_->call(model, inputs, options);
}

NamedExpressions BuilderGraph::call(const Model& model, const NamedExpressions& inputs,
                                    const CallOptions& options) {
  require(!isBorrowed(), "an op, gradient or pattern of your own cannot call a model");
  BuilderGraph& whole = root();
  const std::string name =
      options.name.empty() ? whole.nameFor(model, options.train) : options.name;
  require(name.find_first_of("/#") == std::string::npos,
          "the name of a call cannot have '/' or '#' in it, as '{}' has", name);
  // A call that fails adds nothing.
  const auto before = std::tuple(whole.tensors_, tensors_, whole.opsets_, whole.calls_);
  const size_t count = nodeCount();
  try {
    return onnx::mappedFilesOf(ModelAccess::file(model).message()).guard([&] {
      onnx::requireSupported(ModelAccess::file(model));
      NamedExpressions all = inputs;
      addDefaultInputs(ModelAccess::file(model), all);
      requireInputs(ModelAccess::file(model), all);
      const bool isFirst = !whole.hasPart(name);
      const CalledModel called(model, name, options.train);
      if (isFirst) {
        whole.addPart(model, called);
      } else {
        whole.requireSamePart(model, called);
      }
      return addNodes(called, isFirst ? name + "/" : whole.laterPrefix(name), all);
    });
  } catch (const Error& error) {
    std::tie(whole.tensors_, tensors_, whole.opsets_, whole.calls_) = before;
    dropNodesFrom(count);
    fail("cannot call the model as '{}': {}", name, error.what());
  }
}

std::string BuilderGraph::nameFor(const Model& model, bool train) const {
  for (const Call& call : calls_) {
    if (&ModelAccess::file(call.model) == &ModelAccess::file(model) && call.part.isFrozen != train)
      return call.part.name;
  }
  std::string name = "model";
  for (int i = 2; hasPart(name) || isAnyUnder(name + "/"); ++i) name = fmt::format("model_{}", i);
  return name;
}

std::vector<onnx::Part> BuilderGraph::parts() const {
  std::vector<onnx::Part> all = onnx::partsOf(ModelAccess::file(*base_).message());
  for (const Call& call : calls_) all.push_back(call.part);
  return all;
}

bool BuilderGraph::hasPart(const std::string& name) const {
  return std::ranges::count(parts(), name, &onnx::Part::name) > 0;
}

bool BuilderGraph::isAnyUnder(const std::string& prefix) const {
  const auto next = taken_.lower_bound(prefix);
  return next != taken_.end() && next->starts_with(prefix);
}

std::string BuilderGraph::laterPrefix(const std::string& name) const {
  for (int i = 2;; ++i) {
    if (std::string prefix = fmt::format("{}#{}/", name, i); !isAnyUnder(prefix)) return prefix;
  }
}

void BuilderGraph::addPart(const Model& model, const CalledModel& called) {
  const std::string prefix = called.part().prefix();
  require(!isAnyUnder(prefix), "there are already tensors whose names begin with '{}'", prefix);
  for (const TensorInfo& info : called.file().initializerInfo())
    knowInitializer(prefix + info.name, called.file(), info);
  calls_.push_back({model, called.part(), called.initializers()});
}

void BuilderGraph::requireSamePart(const Model& model, const CalledModel& called) const {
  const std::string& name = called.part().name;
  const std::vector<onnx::Part> all = parts();
  const bool isFrozen = std::ranges::find(all, name, &onnx::Part::name)->isFrozen;
  require(isFrozen == called.part().isFrozen, "the first call under that name {} its weights",
          isFrozen ? "froze" : "trains");
  const auto own = std::ranges::find(calls_, name, [](const Call& c) { return c.part.name; });
  const Model first = own != calls_.end() ? own->model : base_->part(name);
  require(&ModelAccess::file(first) == &ModelAccess::file(model) || called.isSameAs(first),
          "another model has that name, and calls under one name share their weights");
}

NamedExpressions BuilderGraph::addNodes(const CalledModel& called, const std::string& prefix,
                                        const NamedExpressions& inputs) {
  const onnx::Names widened = widenedInputs(called.file(), inputs);
  const auto forBatch = widened.empty() ? nullptr : withAnyBatch(called.file(), widened);
  const onnx::File& file = forBatch ? *forBatch : called.file();
  std::map<std::string, std::string> names = namesInCall(file, called.part(), prefix);
  for (const std::string& name : file.overridableInputs()) {
    if (inputs.contains(name)) names[name] = freshName(name);
  }
  const auto append = [&](onnx::NodeProto node) {
    onnx::keepOpset(node, root().opsets_);
    record(node, lower(node));
    added_.nodes.push_back(std::move(node));
  };
  for (const onnx::ValueInfo& input : file.graph().inputs) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() && file.findInitializer(input.name) != nullptr) continue;
    if (input.keys && !input.optional) {  // ONNX has no way to copy a map
      names[input.name] = nameOf(given->second);
      continue;
    }
    onnx::NodeProto node{.op = "Identity", .outputs = {names.at(input.name)}};
    if (given == inputs.end()) {
      node.attributes = {typeWithin(input)};
    } else {
      node.inputs = {nameOf(given->second)};
    }
    if (input.optional) node.op = "Optional";
    node.opset = input.optional ? file.opsets().at("") : nodeOf("Identity").opset;
    append(std::move(node));
  }
  for (onnx::NodeProto node : file.graph().nodes) {
    onnx::rename(node, names);
    onnx::forEachWithin(node, [&](onnx::NodeProto& one) {
      if (!one.name.empty()) one.name = prefix + one.name;
    });
    append(std::move(node));
  }

  for (const auto& [old, name] : names) root().taken_.insert(name);
  NamedExpressions outputs;
  for (const onnx::ValueInfo& output : file.graph().outputs) {
    const std::string& name = names.at(output.name);
    Known known = *lookUp(name);
    known.declare(output);
    // Others keep their names, under which they can be anchored.
    if (known.map && file.producer(output.name) != nullptr) results_.insert(name);
    outputs[output.name] = define(name, known);
  }
  return outputs;
}

}  // namespace regrad
