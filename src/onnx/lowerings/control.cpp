#include "ir/rewriter.hpp"
#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

Value identity(const OnnxNode& node) { return node.input(0); }

/// Only the branch that is taken is lowered, so the other may be invalid for these shapes.
Values branch(const OnnxNode& node) {
  const bool taken = requireConstant(node.scalarInput(0)).item<bool>();
  const GraphProto& body = node.subgraph(taken ? "then_branch" : "else_branch");
  require(std::ssize(body.outputs) == node.outputCount(),
          "it has {} outputs, but its branch has {}", node.outputCount(), body.outputs.size());
  return node.context().lowerBranch(body);
}

/// The inputs are the point at which to differentiate: a value for each of xs, then of zs.
Values gradient(const OnnxNode& node) {
  Names arguments = node.texts("xs");
  const int64_t count = std::ssize(arguments);
  for (const std::string& name : node.texts("zs")) arguments.push_back(name);
  require(node.inputs().size() == arguments.size(), "it has {} inputs, but xs and zs name {}",
          node.inputs().size(), arguments.size());
  require(node.outputCount() <= count, "it has {} outputs, but xs names {}", node.outputCount(),
          count);

  Values point = node.inputs();
  Values wrt;
  for (int64_t i = 0; i < count; ++i) {
    // One tensor may stand for several arguments, each with a gradient of its own.
    if (node.proto().inputs[i] != arguments[i]) point[i] = tag(point[i], arguments[i]);
    if (node.wants(i)) wrt.push_back(point[i]);
  }
  const Value y =
      node.context().evaluateAt(node.proto(), std::string(node.text("y")), arguments, point);
  const Values wanted = gradientOf(y, wrt);
  Values results(count);
  for (int64_t i = 0, next = 0; i < count; ++i) {
    if (node.wants(i)) results[i] = wanted[next++];
  }
  return results;
}

constexpr Op kOps[] = {
    {"Identity", 1, identity, kAny13},
    {"If", 1, branch, "bool -> *", "then_branch:graph! else_branch:graph!"},
    {"ai.onnx.preview.training.Gradient", 1, gradient, "any* -> * | any: all bf16",
     "xs:strings! zs:strings y:string!"},
};

}  // namespace

OpTable controlOps() { return kOps; }

}  // namespace regrad::onnx
