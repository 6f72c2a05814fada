#include "runtime/run.hpp"

#include "ir/dot.hpp"
#include "ir/text.hpp"

namespace regrad {

void Run::commit() const {
  if (plans.empty() || plans.back()->computation.updates.empty()) return;
  const CompiledPlan& plan = *plans.back();
  // The host may have changed a rate since the plan's first phase.
  for (StateStore::Mirror* mirror : plan.mirrors) plan.state.send(*mirror);
  for (StateStore::Mirror* mirror : plan.updated) mirror->newer = StateStore::Mirror::Newer::device;
  plan.executable->update();
}

Tensor rowOfStack(const Tensor& stack, int64_t i) {
  const Ints shape(stack.shape().begin() + 1, stack.shape().end());
  const auto* row =
      static_cast<const std::byte*>(stack.data()) + i * bytesOf(stack.dtype(), product(shape));
  return {{stack.dtype(), row, shape}, std::make_shared<const Tensor>(stack)};
}

Report reportOn(const Plans& plans, plan::Backend& backend) {
  require(!plans.empty(), "there is no plan to report on until the session has run");
  Report report;
  DotGraph dot;
  for (const std::shared_ptr<CompiledPlan>& plan : plans) {
    Values shown = plan->computation.results;
    std::vector<std::string> names(plan->keys.size());
    std::ranges::transform(plan->keys, names.begin(), &ResultKey::name);
    if (!plan->computation.updates.empty()) names.resize(shown.size(), "guard");
    for (const auto& [input, next] : plan->computation.updates) {
      shown.push_back(next);
      names.push_back(InputKey::of(input.node()).name);
    }
    for (const auto& [name, count] : plan->counts) report.patterns[name] += count;
    report.graph += toText(shown, names);
    dot.add(shown, names);
    if (plan->profile) plan->profile->addTo(report.kernels);
    report.arena_bytes = std::max(report.arena_bytes, plan->executable->arenaBytes());
  }
  report.dot = dot.text();
  if (plans[0]->profile) report.peak = backend.peak();
  return report;
}

}  // namespace regrad
