#include "model/builder_graph.hpp"

#include "model/model_access.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/registry.hpp"
#include "onnx/lower/without_feed.hpp"
#include "ops/containers.hpp"

namespace regrad {

BuilderGraph::BuilderGraph(const Model& base)
    : base_(base), ownGraph_(std::make_unique<Graph>()), graph_(ownGraph_.get()) {
  const onnx::File& file = ModelAccess::file(base);
  graph_->observer = onnx::WithoutFeed();
  opsets_ = file.opsets();
  onnx::collectNames(file.graph(), taken_);
  for (const TensorInfo& info : file.inputs()) {
    tensors_[info.name] = {onnx::inputOf(*graph_, info), info.dtype};
  }
  for (const onnx::ValueInfo& input : file.graph().inputs) {
    if (input.keys) tensors_.at(input.name).map = input;
  }
  for (const TensorInfo& info : file.initializerInfo()) knowInitializer(info.name, file, info);
  onnx::requireSupported(file);
  for (const onnx::NodeProto& node : file.graph().nodes) record(node, lower(node));
  for (const onnx::ValueInfo& output : file.graph().outputs) {
    tensors_.at(output.name).declare(output);
  }
}

BuilderGraph::BuilderGraph(Graph& borrowed) : graph_(&borrowed), opsets_{{"", kDefaultOpset}} {}

// NeedsFeed must reach whoever lowers the model, but `use` may have made another exception of it.
void BuilderGraph::borrow(Graph& graph, FunctionRef<void(Builder&, BuilderGraph&)> use) {
  const auto owner = std::make_shared<BuilderGraph>(graph);
  Builder builder = owner->builder();
  try {
    use(builder, *owner);
  } catch (...) {
    owner->graph_ = nullptr;
    if (!owner->neededFeed_) throw;
  }
  owner->graph_ = nullptr;
  if (owner->neededFeed_) throw NeedsFeed();
}

BuilderGraph& BuilderGraph::of(const Expression& expression) {
  require(static_cast<bool>(expression), "the expression is empty");
  return *expression.owner_;
}

bool BuilderGraph::sees(const BuilderGraph& other) const {
  return this == &other || (parent_ && parent_->sees(other));
}

Expression BuilderGraph::input(const TensorInfo& info) {
  require(parent_ || base_, "an op, gradient or pattern of your own cannot add an input");
  TensorInfo own = info;
  own.name = parent_ ? freshName(info.name) : info.name;
  const Value value = onnx::inputOf(graph(), own);
  if (!parent_) claim(own.name);
  added_.inputs.push_back({own, true});
  return define(own.name, {value, info.dtype});
}

Expression BuilderGraph::weight(const std::string& name, const Tensor& values) {
  if (parent_) return root().weight(name, values);
  require(!isBorrowed(), "an op, gradient or pattern of your own cannot add a weight");
  const Value value = graph().constant(values);
  added_.initializers.emplace_back(onnx::tensorMessage(claim(name), values)
                                       .add(onnx::TensorField::docString, onnx::kDeclaredWeight));
  return define(name, {value, values.dtype()});
}

Expression BuilderGraph::find(const std::string& name) {
  onnx::Names names;
  for (BuilderGraph* scope = this; scope != nullptr; scope = scope->parent_.get()) {
    for (const auto& [own, chosen] : scope->renamed_) {
      if (chosen == name) return scope->define(own, scope->tensors_.at(own));
      names.push_back(chosen);
    }
    if (scope->tensors_.contains(name)) return scope->define(name, scope->tensors_.at(name));
    for (const auto& [other, known] : scope->tensors_) names.push_back(other);
  }
  fail("the model has no tensor '{}'{}", name, didYouMean(name, names));
}

std::vector<Expression> BuilderGraph::add(onnx::NodeProto node, int count) {
  for (const onnx::AttributeProto& attribute : node.attributes) {
    for (const onnx::GraphProto& body : attribute.graphs) onnx::collectNames(body, root().taken_);
  }
  for (int i = 0; i < count; ++i) node.outputs.push_back(freshName(node.op));
  const Values values = lower(node);
  root().opsets_.emplace(node.domain, node.opset);
  record(node, values);
  std::vector<Expression> results;
  for (const std::string& name : node.outputs) results.push_back(define(name, tensors_.at(name)));
  if (!node.is("Identity")) results_.insert(node.outputs.begin(), node.outputs.end());
  added_.nodes.push_back(std::move(node));
  return results;
}

Expression BuilderGraph::constant(const Tensor& values) {
  onnx::NodeProto node = nodeOf("Constant");
  node.attributes = {onnx::attributeOf("value", values)};
  node.outputs = {freshName("Constant")};
  results_.insert(node.outputs[0]);
  const Known known{graph().constant(values), values.dtype()};
  return define(added_.nodes.emplace_back(std::move(node)).outputs[0], known);
}

void BuilderGraph::output(const std::string& name, const Expression& value) {
  require(parent_ || base_, "an op, gradient or pattern of your own cannot add an output");
  const std::string source = nameOf(value);
  onnx::ValueInfo info{infoOf(value), static_cast<bool>(valueOf(value))};
  if (const std::optional<onnx::ValueInfo>& map = lookUp(source)->map) {
    std::tie(info.hasType, info.keys) = std::pair(true, map->keys);
  }
  const auto isIt = [&](const TensorInfo& output) { return output.name == name; };
  if (!parent_ && info.name == name) {
    if (std::ranges::any_of(added_.outputs, isIt) || std::ranges::any_of(base_->outputs(), isIt)) {
      return;
    }
  } else {
    info.name = parent_ ? freshName(name) : claim(name);
    // With a copy under the new name, gradients would pass that name by.
    if (!results_.contains(source) || !renamed_.emplace(source, info.name).second) {
      require(!info.keys, "'{}' cannot also be the output '{}', as ONNX has no way to copy a map",
              infoOf(value).name, name);
      onnx::NodeProto& copy = added_.nodes.emplace_back(nodeOf("Identity"));
      copy.inputs = {source};
      copy.outputs = {info.name};
      define(info.name, *lookUp(source));
    }
  }
  added_.outputs.push_back(std::move(info));
}

Expression BuilderGraph::wrap(Value value) {
  return value ? define(freshName(value.node().op().name), {value, value.dtype()}) : Expression();
}

Value BuilderGraph::valueOf(const Expression& expression) {
  return lookUp(nameOf(expression))->value;
}

TensorInfo BuilderGraph::infoOf(const Expression& expression) {
  const auto& [value, dtype, map] = *lookUp(nameOf(expression));
  const auto& renamed = of(expression).renamed_;
  const auto chosen = renamed.find(expression.name_);
  const std::string& name = chosen == renamed.end() ? expression.name_ : chosen->second;
  if (map) return {.name = name, .dtype = map->dtype, .has_rank = false, .kind = map->kind};
  if (value && !ops::isContainer(value)) return onnx::infoOf(name, value.type());
  TensorInfo info{.name = name, .dtype = dtype, .has_rank = false};
  if (value && !value.is(ops::kNone)) info.kind = TensorView::Kind::sequence;
  return info;
}

std::string BuilderGraph::nameOf(const Expression& expression) {
  graph();
  require(sees(of(expression)), "'{}' is a tensor of another builder", expression.name_);
  return expression.name_;
}

onnx::NodeProto BuilderGraph::nodeOf(const std::string& op) {
  const size_t dot = op.rfind('.');
  onnx::NodeProto node{.domain = dot == std::string::npos ? "" : op.substr(0, dot),
                       .op = op.substr(dot + 1)};
  const auto imported = opsets().find(node.domain);
  node.opset = imported != opsets().end() ? imported->second
               : node.domain.empty()      ? kDefaultOpset
                                          : 1;
  // A new domain is imported in the first version that has the op.
  while (imported == opsets().end() && !onnx::findOp(node) && node.opset < onnx::kNewestOpset) {
    ++node.opset;
  }
  return node;
}

onnx::GraphProto BuilderGraph::subgraph() const {
  onnx::GraphProto graph = added_;
  for (onnx::NodeProto& node : graph.nodes) onnx::rename(node, renamed_);
  return graph;
}

Model BuilderGraph::build() const {
  using onnx::GraphField;
  require(base_.has_value(), "only the builder of a whole model can build it");
  onnx::Message model = onnx::withParts(ModelAccess::file(*base_).message(), parts());
  onnx::Message graph = model.child(onnx::ModelField::graph);
  const onnx::Message more = onnx::graphMessage(subgraph());
  for (const int field :
       {GraphField::node, GraphField::initializer, GraphField::input, GraphField::output}) {
    for (onnx::Message& part : more.children(field)) graph.add(field, std::move(part));
  }
  for (const Call& call : calls_) {
    for (const onnx::Message& tensor : call.initializers)
      graph.add(GraphField::initializer, tensor);
    constexpr int kVersion = onnx::ModelField::irVersion;
    model.set(kVersion, std::max(model.integer(kVersion), call.part.outline.integer(kVersion)));
  }
  require(graph.has(GraphField::output), "the model has no output; add one with `output`");
  return ModelAccess::wrap(std::make_shared<const onnx::File>(withGraph(model, graph, opsets_)));
}

Graph& BuilderGraph::graph() {
  require(root().graph_ != nullptr,
          "the builder of an op, gradient or pattern is valid only during its call");
  return *root().graph_;
}

const BuilderGraph::Known* BuilderGraph::lookUp(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found != tensors_.end()) return &found->second;
  return parent_ ? parent_->lookUp(name) : nullptr;
}

Expression BuilderGraph::define(const std::string& name, Known known) {
  tensors_[name] = std::move(known);
  Expression expression;
  expression.owner_ = shared_from_this();
  expression.name_ = name;
  return expression;
}

std::string BuilderGraph::freshName(std::string_view stem) {
  std::set<std::string>& taken = root().taken_;
  std::string name = fmt::format("{}_{}", stem, taken.size());
  while (!taken.insert(name).second) name += '_';
  return name;
}

std::string BuilderGraph::claim(const std::string& name) {
  require(!name.empty(), "a tensor needs a name");
  const std::string part = name.substr(0, name.find('/'));
  require(part == name || !root().hasPart(part),
          "the name '{}' is taken: those that begin with '{}/' belong to that part", name, part);
  require(root().taken_.insert(name).second, "the name '{}' is already taken", name);
  return name;
}

/// Nothing, where that would need a feed.
Values BuilderGraph::lower(const onnx::NodeProto& node) {
  std::map<std::string, Value> tensors;
  for (const std::string& name : onnx::namesRead(node)) {
    const Known* known = lookUp(name);
    if (known == nullptr) continue;
    if (!known->value) return {};
    tensors[name] = known->value;
  }
  onnx::Opsets versions = opsets();
  if (!node.hasOwnOpset && !node.is("Identity")) versions[node.domain] = node.opset;
  try {
    return onnx::lowerAlone(node, versions, tensors, graph());
  } catch (const NeedsFeed&) {
    root().neededFeed_ = true;
    if (isBorrowed()) throw;
    return {};
  }
}

// Axes and shapes must be known, but weights are better left unread.
void BuilderGraph::knowInitializer(const std::string& name, const onnx::File& file,
                                   TensorInfo info) {
  const std::string stored = std::exchange(info.name, name);
  const Value value = isFloat(info.dtype) && info.shape.size() > 1
                          ? onnx::inputOf(graph(), info)
                          : graph().constant(file.initializer(stored));
  tensors_[name] = {value, info.dtype};
}

void BuilderGraph::record(const onnx::NodeProto& node, const Values& values) {
  const Known* first = node.inputs.empty() ? nullptr : lookUp(node.inputs[0]);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    const Value value = values.empty() ? Value() : values[i];
    tensors_[node.outputs[i]] = {value, value   ? value.dtype()
                                        : first ? first->dtype
                                                : DType::float32};
    if (value && (value.is(ops::kMap) || value.is(ops::kMapRows))) {
      onnx::ValueInfo& map = tensors_[node.outputs[i]].map.emplace();
      map.kind = value.is(ops::kMap) ? TensorView::Kind::map : TensorView::Kind::sequence;
      std::tie(map.keys, map.dtype) = std::pair(value.operand(0).dtype(), value.operand(1).dtype());
    }
  }
}

}  // namespace regrad
