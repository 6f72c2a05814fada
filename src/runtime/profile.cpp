#include "runtime/profile.hpp"

#include <cmath>
#include <numeric>
#include <unordered_set>

#include "autodiff/reverse.hpp"
#include "ops/arithmetic.hpp"
#include "plan/loops.hpp"
#include "plan/slabs.hpp"

namespace regrad {
namespace {

std::string shapesOf(const plan::Places& operands) {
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

/// Turns the figures of one slab into those of the step, which computes no row twice.
void shareOut(const plan::Step& step, std::vector<KernelReport>& kernels) {
  std::unordered_set<const Node*> seen;
  double whole = 0, slab = 0;
  for (const Node* node : step.nodes) {
    if (seen.insert(node).second) whole += ops::multiplyAddsOf(*node);
  }
  for (const KernelReport& kernel : kernels) slab += kernel.multiply_adds;
  for (KernelReport& kernel : kernels) {
    if (slab > 0) kernel.multiply_adds *= whole / slab;
    kernel.bytes *= step.slabs->slabs.size();
  }
}

/// The arithmetic of a loop that stops is that of one trip.
std::vector<KernelReport> describeTrips(const Node& scan, const plan::Plan& trip) {
  const bool stops = ops::bodyOf(scan).options.stops;
  const int64_t trips = stops ? 1 : ops::tripsOf(scan).get();
  std::vector<KernelReport> kernels;
  for (const plan::Step& step : trip.steps) {
    KernelReport& kernel = kernels.emplace_back(describe(step, false));
    kernel.kernel += stops ? " in a loop" : fmt::format(" in {} trips", trips);
    kernel.multiply_adds *= static_cast<double>(trips);
    kernel.bytes *= trips;
  }
  return kernels;
}

}  // namespace

Profile::Profile(const plan::Plan& plan, plan::Executable& executable)
    : seconds_(plan.steps.size(), INFINITY) {
  for (const plan::Step& step : plan.steps) {
    Entry& entry = entries_.emplace_back(Entry{{}, step.slabs});
    const plan::PlannedBody* loop =
        step.nodes.empty() ? nullptr : plan::plannedBodyOf(*step.nodes[0]);
    if (loop != nullptr && !loop->plan.value().steps.empty()) {
      entry.kernels = describeTrips(*step.nodes[0], loop->plan.value());
      loop->seconds.assign(entry.kernels.size(), INFINITY);
      entry.parts = &loop->seconds;
      continue;
    }
    if (!step.slabs) {
      entry.kernels = {describe(step, entries_.size() > plan.firstUpdateStep)};
      continue;
    }
    for (const plan::Step& part : step.slabs->forms[step.slabs->typical()].plan.steps) {
      KernelReport& kernel = entry.kernels.emplace_back(describe(part, false));
      kernel.kernel += fmt::format(" in {} slabs", step.slabs->slabs.size());
    }
    shareOut(step, entry.kernels);
    step.slabs->seconds.assign(entry.kernels.size(), INFINITY);
    entry.parts = &step.slabs->seconds;
  }
  executable.profile(seconds_);
}

void Profile::addTo(std::vector<KernelReport>& kernels) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!std::isfinite(seconds_[i])) continue;
    // The kernels within slabs or a loop share the step's time as they do one turn's, or else
    // evenly.
    std::vector<double> shares(entries_[i].kernels.size(), 1);
    const std::vector<double>* parts = entries_[i].parts;
    if (parts != nullptr && std::isfinite(parts->back())) shares = *parts;
    const double whole = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (size_t k = 0; k < shares.size(); ++k) {
      kernels.emplace_back(entries_[i].kernels[k]).seconds = seconds_[i] * shares[k] / whole;
    }
  }
}

}  // namespace regrad
