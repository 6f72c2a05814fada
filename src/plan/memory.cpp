#include "plan/memory.hpp"

#include "plan/allocator.hpp"
#include "plan/views.hpp"

namespace regrad::plan {

std::vector<size_t> lastUses(const Plan& plan) {
  std::vector<size_t> last(plan.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Placed& input : plan.steps[i].inputs) last[input.buffer] = i;
    for (const Placed& output : plan.steps[i].outputs) last[output.buffer] = i;
  }
  return last;
}

bool canWriteTo(const Step& step, size_t output, size_t buffer, const Backend& backend) {
  const Placed& written = step.outputs[output];
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Placed& read = step.inputs[i];
    if (read.buffer != buffer) continue;
    if (read.value.type() != written.value.type() || read.layout.offset != 0 ||
        !isDense(read.value.sizes(), read.layout.strides) || !backend.overwrites(step, output, i)) {
      return false;
    }
  }
  return true;
}

void workInResults(Plan& plan, const Backend& backend) {
  const std::vector<size_t> last = lastUses(plan);
  for (size_t now = plan.steps.size(); now-- > 0;) {
    const Step& step = plan.steps[now];
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const Buffer& result = plan.buffers[step.outputs[i].buffer];
      if (result.kind != Buffer::Kind::result) continue;
      const auto donor = std::ranges::find_if(step.inputs, [&](const Placed& input) {
        const Buffer& old = plan.buffers[input.buffer];
        return old.kind == Buffer::Kind::arena && old.bytes == result.bytes &&
               last[input.buffer] == now && canWriteTo(step, i, input.buffer, backend);
      });
      if (donor != step.inputs.end()) plan.buffers[donor->buffer] = result;
    }
  }
}

void assignMemory(Plan& plan, const Backend& backend) {
  const std::vector<size_t> last = lastUses(plan);
  const auto inArena = [&](size_t buffer) {
    return plan.buffers[buffer].kind == Buffer::Kind::arena;
  };
  // The kernels of larger tensors fill any device by themselves.
  constexpr size_t kLargestResting = size_t{32} << 20;
  const auto restOf = [&](size_t buffer) {
    return plan.buffers[buffer].bytes <= kLargestResting ? plan.overlap : 0;
  };
  std::vector<Lifetime> blocks;
  std::vector<size_t> readUntil(plan.buffers.size());
  std::vector<size_t> blockOf(plan.buffers.size());
  std::vector<size_t> dying;
  for (size_t now = 0; now < plan.steps.size(); ++now) {
    const Step& step = plan.steps[now];
    dying.clear();
    for (const Placed& input : step.inputs) {
      if (inArena(input.buffer) && last[input.buffer] == now && readUntil[input.buffer] <= now)
        dying.push_back(input.buffer);
    }
    for (const Placed& input : step.inputs) readUntil[input.buffer] = now + restOf(input.buffer);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const size_t buffer = step.outputs[i].buffer;
      if (!inArena(buffer)) continue;
      const size_t bytes = plan.buffers[buffer].bytes;
      const size_t end = std::min(last[buffer] + restOf(buffer), plan.steps.size() - 1);
      const auto donor = std::ranges::find_if(dying, [&](size_t old) {
        return plan.buffers[old].bytes == bytes && canWriteTo(step, i, old, backend);
      });
      if (donor == dying.end()) {
        blockOf[buffer] = blocks.size();
        blocks.push_back({bytes, now, end});
      } else {
        const size_t old = *donor;
        blockOf[buffer] = blockOf[old];
        blocks[blockOf[old]].last = end;
        std::erase(dying, old);
      }
    }
  }
  const Allocation allocation = placeInArena(blocks);
  for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    if (inArena(buffer)) plan.buffers[buffer].place = allocation.offsets[blockOf[buffer]];
  }
  plan.arenaBytes = allocation.bytes;
}

}  // namespace regrad::plan
