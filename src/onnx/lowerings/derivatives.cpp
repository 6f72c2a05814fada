#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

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
    {"ai.onnx.preview.training.Gradient", 1, gradient, "arguments* -> * | arguments: all bf16",
     "xs:strings! zs:strings y:string!"},
};

}  // namespace

OpTable derivativeOps() { return kOps; }

}  // namespace regrad::onnx
