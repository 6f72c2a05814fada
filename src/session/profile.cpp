#include "session/profile.hpp"

#include <cmath>

#include "autodiff/reverse.hpp"
#include "ops/arithmetic.hpp"

namespace regrad::session {
namespace {

std::string shapesOf(const std::vector<plan::Placed>& operands) {
  std::string text;
  for (const plan::Placed& at : operands) text += at.used ? toString(at.value.shape()) : "";
  return text;
}

KernelReport describe(const plan::Step& step, bool updates) {
  KernelReport report{.phase = "forward", .kernel = step.nodes.empty() ? "copy " : ""};
  // A fused step is named for its last node, and any other for the one that does its work.
  const bool isNode = step.kind == plan::Step::Kind::node;
  const Origin& origin = (isNode ? *step.nodes[0] : step.outputs.back().value.node()).origin();
  report.node = origin ? *origin : "the model";
  while (report.node.starts_with(autodiff::kGradientOrigin)) {
    report.node.erase(0, autodiff::kGradientOrigin.size());
    report.phase = "backward";
  }
  if (updates || report.node == "the optimizer") report.phase = "update";
  for (const Node* node : step.nodes) {
    report.kernel += std::string(node->op().name) + " ";
    report.multiply_adds += ops::multiplyAddsOf(*node);
  }
  report.kernel += shapesOf(step.inputs) + " -> " + shapesOf(step.outputs);
  for (const plan::Placed& at : step.outputs) {
    if (at.used) report.bytes += bytesOf(at.value.dtype(), product(at.value.sizes()));
  }
  return report;
}

}  // namespace

Profile::Profile(const plan::Plan& plan, plan::Executable& executable)
    : seconds_(plan.steps.size(), INFINITY) {
  for (const plan::Step& step : plan.steps) {
    kernels_.push_back(describe(step, kernels_.size() >= plan.firstUpdateStep));
  }
  executable.profile(seconds_);
}

void Profile::addTo(std::vector<KernelReport>& kernels) const {
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (std::isfinite(seconds_[i])) kernels.emplace_back(kernels_[i]).seconds = seconds_[i];
  }
}

}  // namespace regrad::session
