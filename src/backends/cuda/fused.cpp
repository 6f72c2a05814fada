#include "backends/cuda/fused.hpp"

#include <cstring>
#include <map>
#include <unordered_map>

#include "backends/cuda/folds.hpp"
#include "ops/elementwise.hpp"
#include "ops/folds.hpp"

namespace regrad::backends::cuda {
namespace {

/// Writes the element-wise nodes of a step as statements. Each result is rounded to its type, so
/// that fusing changes no bit.
class FusedWriter {
 public:
  FusedWriter(Work& work, const plan::Step& step, std::vector<Argument> earlier = {})
      : work_(work) {
    pass.arguments = std::move(earlier);
    const Node& last = *step.nodes.back();
    pass.name = fmt::format("fused_{}", last.op().name);
    pass.shape = (last.is(ops::kSum) ? last.input(0) : last.output()).sizes();
    for (const plan::Placed& input : step.inputs) {
      names_[input.value] = fmt::format("x{}", pass.inputs.size());
      pass.inputs.emplace_back(input);
    }
    for (const Node* node : step.nodes) {
      const std::string name =
          node->is(ops::kSum) ? nameOf(node->input(0)) : fmt::format("v{}", names_.size());
      if (!node->is(ops::kSum)) {
        const std::string value = expression(*node);
        pass.code += fmt::format("const {} {} = {};\n", typeName(node->dtype()), name, value);
      }
      names_[node->output()] = name;
    }
  }

  /// That of a sum is its operand's.
  std::string nameOf(Value value) {
    if (const auto found = names_.find(value); found != names_.end()) return found->second;
    int64_t bits = 0;
    std::memcpy(&bits, value.constant()->data(), bytesOf(value.dtype()));
    return names_[value] = pass.add({std::string(typeName(value.dtype())), {bits}});
  }

  Pass pass;

 private:
  std::string expression(const Node& node) {
    using enum Scalar;
    const Scalar function = *node.op().scalar;
    std::string operands;
    for (const Value input : node.inputs()) {
      if (!operands.empty()) operands += ", ";
      operands += function == select ? nameOf(input) : "wide(" + nameOf(input) + ")";
    }
    if (function == select) return "op_select(" + operands + ")";
    if (function == bitNot && node.dtype() == DType::boolean)
      return "as<Bool>(1 - " + operands + ")";
    if ((function == div || function == fmod || function == mod) && !isFloat(node.dtype())) {
      const auto [fault, code] =
          work_.addAssert({node.origin(), [](uint64_t) { return "integer division by zero"; }});
      const std::string first = pass.add(fault), second = pass.add(code);
      pass.code += fmt::format("if (wide({}) == 0) report({}, {}, 0);\n", nameOf(node.input(1)),
                               first, second);
    }
    return fmt::format("as<{}>(op_{}({}))", typeName(node.dtype()), node.op().name, operands);
  }

  Work& work_;
  std::unordered_map<Value, std::string> names_;
};

}  // namespace

bool isFusible(const Node& node) {
  if (node.is(ops::kSum)) return isComputable(node.dtype());
  return node.op().scalar && node.dtype() != DType::string;
}

Pass passOf(Work& work, const plan::Step& step, std::vector<Argument> earlier) {
  FusedWriter writer(work, step, std::move(earlier));
  for (const plan::Placed& output : step.outputs)
    writer.pass.stores.push_back({output, writer.nameOf(output.value)});
  return std::move(writer.pass);
}

// Sums along different axes need a pass each. The last pass stores the other results, and so alone
// may overwrite an operand.
void addFused(Work& work, const plan::Step& step) {
  FusedWriter writer(work, step);
  std::map<Ints, std::vector<Pass::Store>> sums;
  std::vector<Pass::Store> stores;
  for (const plan::Placed& output : step.outputs) {
    (output.value.is(ops::kSum) ? sums[output.value.node().ints("axes")] : stores)
        .push_back({output, writer.nameOf(output.value)});
  }
  Pass& pass = writer.pass;
  for (size_t left = sums.size(); const auto& [axes, folds] : sums) {
    if (--left == 0) pass.stores = stores;
    addFoldingPass(work, pass, axes, Scalar::add, folds);
  }
  if (!sums.empty()) return;
  pass.stores = stores;
  addPass(work, std::move(pass));
}

}  // namespace regrad::backends::cuda
