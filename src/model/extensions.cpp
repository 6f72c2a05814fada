#include "regrad/extensions.hpp"

#include "model/builder_graph.hpp"
#include "onnx/lower/extensions.hpp"
#include "ops/derivatives.hpp"
#include "ops/ops.hpp"
#include "patterns/added.hpp"
#include "regrad/patterns.hpp"

namespace regrad {
namespace {

using Expressions = std::vector<Expression>;

OpAttribute valueOf(const onnx::AttributeProto& attribute) {
  using enum onnx::AttributeType;
  switch (attribute.type) {
    case real: return double{attribute.reals.at(0)};
    case integer: return attribute.integers.at(0);
    case string: return attribute.strings.at(0);
    case tensor: return attribute.tensor->decode();
    case reals: return std::vector<double>(attribute.reals.begin(), attribute.reals.end());
    case integers: return attribute.integers;
    case strings: return attribute.strings;
    default: fail("attribute '{}' is of a kind that a function cannot be given", attribute.name);
  }
}

OpAttributes attributesOf(const onnx::OnnxNode& node) {
  OpAttributes attributes;
  for (const onnx::AttributeProto& attribute : node.proto().attributes) {
    attributes.emplace(attribute.name, valueOf(attribute));
  }
  return attributes;
}

Expressions wrap(BuilderGraph& owner, const Values& values) {
  Expressions expressions;
  for (const Value value : values) expressions.push_back(owner.wrap(value));
  return expressions;
}

Values unwrap(BuilderGraph& owner, const Expressions& expressions) {
  Values values;
  for (const Expression& each : expressions) values.push_back(each ? owner.valueOf(each) : Value());
  return values;
}

Values present(Values values) {
  values.eraseIf([](Value value) { return !value; });
  return values;
}

Values define(const onnx::OnnxNode& node, const OpDefinition& definition) {
  Values results;
  BuilderGraph::borrow(node.graph(), [&](Builder& builder, BuilderGraph& owner) {
    results = unwrap(owner, definition(builder, {wrap(owner, node.inputs()), attributesOf(node)}));
  });
  require(present(results) == results, "its definition gives an empty result");
  return results;
}

Values callKernel(const onnx::OnnxNode& node, const OpKernel& kernel, const OpDefinition& like) {
  require(present(node.inputs()) == node.inputs(), "a kernel cannot do without an input");
  std::vector<ops::HostResult> types;
  for (const Value model : like ? define(node, like) : Values{node.input(0)}) {
    types.push_back({model.dtype(), {model.shape().begin(), model.shape().end()}});
  }
  const std::string op = node.proto().qualifiedOp();
  const auto run = [kernel, attributes = attributesOf(node)](const std::vector<Tensor>& inputs) {
    return kernel(inputs, attributes);
  };
  Values results = ops::hostCall(op, node.inputs(), types, run);
  // A gradient that stopped here in silence would be wrong.
  const auto refusal = std::make_shared<ops::CustomGradient>();
  refusal->rule = [op](const Values&, const Values&, const Values&) -> Values {
    fail("the kernel of {} has no gradient; give it one with register_gradient", op);
  };
  return ops::withGradient(results, node.inputs(), refusal);
}

/// What `rule` gives for a node whose inputs, some of which may be absent, are like `inputs`.
Values applyRule(const GradientRule& rule, const OpAttributes& attributes, Values inputs,
                 const Values& results, Values g) {
  for (size_t i = 0; i < g.size(); ++i) {
    if (!g[i] && isFloat(results[i].dtype())) g[i] = ops::zerosLike(results[i]);
  }
  Values given;
  BuilderGraph::borrow(results[0].graph(), [&](Builder& builder, BuilderGraph& owner) {
    const OpCall call{wrap(owner, inputs), attributes, wrap(owner, results)};
    given = unwrap(owner, rule(builder, call, wrap(owner, g)));
  });
  require(given.size() <= inputs.size(), "its gradient rule gives {} gradients for {} inputs",
          given.size(), inputs.size());
  given.resize(inputs.size());
  Values gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value x = inputs[i];
    const Value dx = given[i];
    if (!x) continue;
    // A gradient may have the shape that its input was broadcast to.
    const auto stretches = [](Dim from, Dim to) { return from == 1 || mayEqual(from, to); };
    if (dx && (dx.dtype() != x.dtype() || dx.rank() < x.rank() ||
               !std::equal(x.shape().rbegin(), x.shape().rend(), dx.shape().rbegin(), stretches))) {
      fail("its gradient rule gives {} for input {}, which is {}", toString(dx.type()), i,
           toString(x.type()));
    }
    gradients.push_back(dx ? ops::sumTo(dx, x.shape()) : dx);
  }
  return gradients;
}

Values withRule(const onnx::OnnxNode& node, Values results, const GradientRule& rule) {
  results.resize(std::min<size_t>(results.size(), node.outputCount()));
  require(present(results) == results && std::ranges::none_of(results, ops::isContainer),
          "only an op of tensors can have a registered gradient");
  const auto gradient = std::make_shared<ops::CustomGradient>();
  gradient->rule = [rule, attributes = attributesOf(node), places = node.inputs()](
                       const Values& operands, const Values& outputs, const Values& g) {
    Values inputs = places;
    for (size_t next = 0; Value & input : inputs) input = input ? operands[next++] : input;
    return applyRule(rule, attributes, inputs, outputs, g);
  };
  return ops::withGradient(results, present(node.inputs()), gradient);
}

void addOp(const std::string& op, const onnx::Extension& extension) {
  require(op.find('.') != std::string::npos && !op.ends_with('.'),
          "name the op with its domain, as in 'com.example.{}'", op);
  require(std::ranges::count(onnx::opNames(), op) == 0, "{} is built in", op);
  onnx::extend(op, extension);
}

struct AddedPattern {
  std::string name;
  std::string summary;
  PatternRule rule;
};

Pattern patternOf(const std::shared_ptr<const AddedPattern>& added, const Primitive* root) {
  const auto apply = [added](const Node& node) -> Replacement {
    Value found;
    if (node.types().size() > 1) return std::nullopt;
    BuilderGraph::borrow(node.graph(), [&](Builder& builder, BuilderGraph& owner) {
      found = unwrap(owner, {added->rule(builder, owner.wrap(node.output()))})[0];
    });
    if (!found || found == node.output()) return std::nullopt;
    return found;
  };
  return {added->name, Pattern::Use::byDefault, {root}, apply, added->summary};
}

}  // namespace

void register_op(const std::string& op, OpDefinition definition) {
  require(static_cast<bool>(definition), "{} needs a definition", op);
  addOp(op, {.lower = [definition = std::move(definition)](const onnx::OnnxNode& node) {
          return define(node, definition);
        }});
}

void register_kernel(const std::string& op, OpKernel kernel, OpDefinition like) {
  require(static_cast<bool>(kernel), "{} needs a kernel", op);
  addOp(op, {.lower = [kernel = std::move(kernel), like = std::move(like)](
                          const onnx::OnnxNode& node) { return callKernel(node, kernel, like); }});
}

void register_gradient(const std::string& op, GradientRule rule) {
  require(static_cast<bool>(rule), "the gradient of {} needs a rule", op);
  const onnx::Names names = onnx::opNames();
  require(std::ranges::count(names, op) > 0 || onnx::extensionOf(op).lower, "there is no op '{}'{}",
          op, didYouMean(op, names));
  onnx::extend(op, {.withGradient = [rule = std::move(rule)](const onnx::OnnxNode& node,
                                                             const Values& results) {
                 return withRule(node, results, rule);
               }});
}

void register_pattern(const std::string& name, const std::string& root, PatternRule rule,
                      const std::string& summary) {
  require(static_cast<bool>(rule), "the pattern '{}' needs a rule", name);
  require(std::ranges::count(rewrites::added(), name, &Pattern::name) > 0 ||
              std::ranges::count(patterns(), name, &PatternInfo::name) == 0,
          "the pattern '{}' is built in", name);
  std::vector<std::string> roots;
  for (const Primitive* op : ops::primitives()) {
    if (roots.emplace_back(op->name) != root) continue;
    const auto added = std::make_shared<AddedPattern>(AddedPattern{name, summary, std::move(rule)});
    rewrites::setAdded(name, patternOf(added, op));
    return;
  }
  fail("there is no primitive '{}'{}", root, didYouMean(root, roots));
}

void unregister(const std::string& name) {
  const bool wasPattern = rewrites::setAdded(name, std::nullopt);
  require(onnx::removeExtension(name) || wasPattern, "nothing is registered under '{}'", name);
}

}  // namespace regrad
