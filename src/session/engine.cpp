#include "session/engine.hpp"

#include "backends/backends.hpp"
#include "backends/gathered.hpp"
#include "ir/dot.hpp"
#include "ir/text.hpp"

namespace regrad::session {
namespace {

std::unique_ptr<plan::Backend> backendFor(const std::string& device, std::optional<int> threads) {
  require(threads.value_or(1) >= 1, "threads must be at least 1, not {}", threads.value_or(1));
  if (device == "cpu") return backends::cpu(threads ? *threads : availableCores());
  if (device.starts_with("cuda"))
    return backends::nvidiaGpu(device, threads ? *threads : availableCores());
  if (device == "reference") return backends::reference();
  fail("there is no device '{}'; the devices are 'cpu', 'cuda' and 'reference'", device);
}

}  // namespace

Engine::Engine(const std::string& device, std::optional<int> threads, const Patterns& patterns)
    : backend(backendFor(device, threads)), pipeline(patterns, *backend), state(backend->memory()) {
  state[kRandomKey] = Tensor::zeros(DType::int64, {2});
}

Report Engine::report() const {
  require(!lastPlans.empty(), "there is no plan to report on until the session has run");
  Report report;
  DotGraph dot;
  for (const std::shared_ptr<CompiledPlan>& plan : lastPlans) {
    Values shown = plan->computation.results;
    std::vector<std::string> names = plan->names;
    if (!plan->computation.updates.empty()) names.resize(shown.size(), "guard");
    for (const auto& [input, next] : plan->computation.updates) {
      shown.push_back(next);
      names.push_back(input.node().text("name"));
    }
    for (const auto& [name, count] : plan->counts) report.patterns[name] += count;
    report.graph += toText(shown, names);
    dot.add(shown, names);
    if (plan->profile) plan->profile->addTo(report.kernels);
    report.arena_bytes = std::max(report.arena_bytes, plan->executable->arenaBytes());
  }
  report.dot = dot.text();
  if (profiling) report.peak = backend->peak();
  return report;
}

Tensor Engine::zeros(DType dtype, const Ints& shape) const {
  const uint64_t zero = 0;
  return backends::gathered(dtype, shape, &zero, Ints(shape.size(), 0), backend->hostPool());
}

Tensor Engine::transposed(const TensorView& tensor, const Ints& order) const {
  return backends::gathered(tensor.dtype(), permuted(tensor.shape(), order), tensor.data(),
                            permuted(denseStrides(tensor.shape()), order), backend->hostPool());
}

void Engine::update() {
  // The host may have changed a rate since the plan's first phase.
  for (Store::Mirror* mirror : lastPlans.back()->mirrors) state.send(*mirror);
  for (Store::Mirror* mirror : lastPlans.back()->updated) {
    mirror->newer = Store::Mirror::Newer::device;
  }
  lastPlans.back()->executable->update();
  pending.clear();
}

void Engine::warn(const std::string& text) {
  if (warned_.insert(text).second) warnings_.push_back(text);
}

std::vector<std::string> Engine::takeWarnings() {
  for (const std::string& text : backend->takeWarnings()) warn(text);
  return std::exchange(warnings_, {});
}

}  // namespace regrad::session
