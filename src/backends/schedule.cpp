#include "backends/schedule.hpp"

#include <chrono>

#include "base/file.hpp"
#include "base/memory.hpp"
#include "base/poison.hpp"

namespace regrad::backends {

namespace {

using plan::Buffer;

struct Poisoned {
  Poisoned(const void* start, size_t size) : memory(start), bytes(size) { poison(memory, bytes); }
  Poisoned(const Poisoned&) = delete;
  Poisoned& operator=(const Poisoned&) = delete;
  ~Poisoned() { unpoison(memory, bytes); }
  const void* memory;
  size_t bytes;
};

void dropPagesOf(const Buffer& buffer) {
  if (buffer.kind != Buffer::Kind::constant) return;
  dropPages({{static_cast<const std::byte*>(buffer.constant), buffer.bytes}, nullptr});
}

}  // namespace

Schedule::Schedule(const plan::Plan& plan, FunctionRef<Compiled(const plan::Step&)> compile,
                   std::span<const size_t> alike)
    : tensorBytes_(plan.arenaBytes) {
  const auto add = [&](const plan::Placed& at) {
    const bool empty = at.value.count() == 0;
    addresses_.push_back(
        {plan.buffers[at.buffer], empty ? 0 : at.layout.offset * bytesOf(at.value.dtype())});
  };
  size_t operands = 0, mostOperands = 0;
  for (const plan::Step& step : plan.steps) operands += step.inputs.size() + step.outputs.size();
  addresses_.reserve(operands);
  steps_.reserve(plan.steps.size());
  for (const plan::Step& step : plan.steps) {
    const size_t twin = alike.empty() ? steps_.size() : alike[steps_.size()];
    const bool shares = twin < steps_.size() && kernels_[steps_[twin].kernel].isGeneral;
    const size_t kernel = shares ? steps_[twin].kernel : kernels_.size();
    const Compiled& compiled = shares ? kernels_[kernel] : kernels_.emplace_back(compile(step));
    const size_t first = addresses_.size();
    std::ranges::for_each(step.inputs, add);
    std::ranges::for_each(step.outputs, add);
    if (compiled.pack) {
      Address& address = addresses_[first + compiled.packedOperand];
      const auto* constant = static_cast<const std::byte*>(address.buffer.constant);
      packings_.push_back(compiled.pack(constant + address.offset));
      dropPagesOf(address.buffer);
      address = {{.kind = Buffer::Kind::constant, .constant = packings_.back().get()}};
    }
    if (compiled.packedInput)
      addresses_[first + 1] = {{.kind = Buffer::Kind::input, .place = *compiled.packedInput}};
    scratchBytes_ = std::max(scratchBytes_, compiled.kernel.scratchBytes);
    mostOperands = std::max(mostOperands, addresses_.size() - first);
    steps_.push_back({kernel, first, first + step.inputs.size(), addresses_.size(),
                      &step.outputs[0].value.node()});
  }
  const auto aligned = [](size_t bytes) {
    return roundUp(static_cast<int64_t>(bytes), kAlignment);
  };
  pointersAt_ = tensorBytes_ + aligned(scratchBytes_);
  scratchBytes_ = aligned(scratchBytes_) + aligned(mostOperands * sizeof(void*));
}

void Schedule::expose(const Run& run, const Step& step, void (*mark)(const void*, size_t)) const {
  if constexpr (!kPoisons) return;
  for (size_t i = step.inputs; i < step.end; ++i) {
    const Buffer& buffer = addresses_[i].buffer;
    if (buffer.kind == Buffer::Kind::arena) mark(run.memory + buffer.place, buffer.bytes);
  }
  mark(run.memory + tensorBytes_, kernels_[step.kernel].kernel.scratchBytes);
}

void Schedule::run(const Run& run, size_t begin, size_t end) const {
  using Clock = std::chrono::steady_clock;
  const auto start = [&](const Buffer& buffer) -> const void* {
    switch (buffer.kind) {
      case Buffer::Kind::arena: return run.memory + buffer.place;
      case Buffer::Kind::input: return run.inputs[buffer.place];
      case Buffer::Kind::result: return run.results[buffer.place];
      default: return buffer.constant;
    }
  };
  void** pointers = reinterpret_cast<void**>(run.memory + pointersAt_);
  const Poisoned poisoned{run.memory, pointersAt_};
  for (size_t s = begin; s < end; ++s) {
    const Step& step = steps_[s];
    const Clock::time_point began = run.seconds.empty() ? Clock::time_point() : Clock::now();
    for (size_t i = step.inputs; i < step.end; ++i) {
      void* buffer = const_cast<void*>(start(addresses_[i].buffer));
      pointers[i - step.inputs] = static_cast<std::byte*>(buffer) + addresses_[i].offset;
    }
    expose(run, step, unpoison);
    try {
      kernels_[step.kernel].kernel.run(
          {pointers, pointers + (step.outputs - step.inputs), run.memory + tensorBytes_, run.pool});
    } catch (const Error& error) {
      throw NodeError(step.node->origin(), error);
    }
    expose(run, step, poison);
    for (size_t i = step.inputs; run.streams && i < step.outputs; ++i)
      dropPagesOf(addresses_[i].buffer);
    if (run.seconds.empty()) continue;
    const std::chrono::duration<double> time = Clock::now() - began;
    run.seconds[s] = std::min(run.seconds[s], time.count());
  }
}

}  // namespace regrad::backends
