#include "kernels/tile/machine_code.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "kernels/tile/x86.hpp"

namespace regrad::kernels::tile {
namespace {

/// Whether a temporary is read from step `first` on, before it is written again.
bool isRead(const Steps& steps, size_t first, int slot) {
  for (const Step& step : std::span(steps.list).subspan(first)) {
    const std::span operands(step.operands.data(), step.operandCount);
    if (std::ranges::count(operands, slot, &Operand::slot) > 0) return true;
    if (step.result == slot) break;
  }
  return false;
}

Loop loopOf(const Steps& steps, size_t begin, size_t end, const std::vector<int>& streamed) {
  using Kind = Loop::Instruction::Kind;
  Loop loop{{}, streamed, steps.real};
  const auto add = [&](const Loop::Instruction& instruction) {
    loop.instructions.push_back(instruction);
    return static_cast<int>(loop.instructions.size()) - 1;
  };
  std::map<int, int> held;  // the value of each slot
  const auto valueOf = [&](const Operand& operand) {
    if (!held.contains(operand.slot)) {
      held[operand.slot] = add({.kind = operand.stride == 0 ? Kind::uniform : Kind::load,
                                .slot = operand.slot,
                                .isNumber = contains(steps.numbers, operand.slot)});
    }
    return held[operand.slot];
  };
  for (size_t s = begin; s < end; ++s) {
    const Step& step = steps.list[s];
    const Operand* next = step.operands.data();
    int value = valueOf(*next++);
    for (const Scalar function : *steps.chains[s]) {
      Loop::Instruction instruction{Kind::apply, 0, function, {value, -1, -1}};
      for (int i = 1; i < arityOf(function); ++i) instruction.operands[i] = valueOf(*next++);
      value = add(instruction);
    }
    held[step.result] = value;
    const bool isLastWrite =
        std::ranges::count(steps.list.begin() + s + 1, steps.list.begin() + end, step.result,
                           &Step::result) == 0;
    if (step.result < steps.firstTemporary || (isLastWrite && isRead(steps, end, step.result))) {
      add({Kind::store, step.result, {}, {value, -1, -1}});
    }
  }
  return loop;
}

std::shared_ptr<const MachineCode> generate(const Steps& steps, const std::vector<int>& streamed) {
  const auto isPlain = [](const std::optional<Chain>& chain) {
    return chain && std::ranges::all_of(*chain, x86::assembles);
  };
  MachineCode code;
  for (size_t begin = 0; begin < steps.list.size();) {
    size_t end = std::find_if_not(steps.chains.begin() + begin, steps.chains.end(), isPlain) -
                 steps.chains.begin();
    // A run is shortened until its values fit the registers.
    std::optional<x86::Assembled> loop;
    while (end > begin && !(loop = x86::assemble(loopOf(steps, begin, end, streamed)))) --end;
    code.list.push_back(loop ? Step{loop->routine} : steps.list[begin]);
    if (loop) code.memory.push_back(loop->memory);
    begin = std::max(end, begin + 1);
  }
  return code.memory.empty() ? nullptr : std::make_shared<const MachineCode>(std::move(code));
}

Ints keyOf(const Steps& steps, const std::vector<int>& streamed) {
  Ints key = {vectorBytes(), steps.firstTemporary, std::ssize(streamed), std::ssize(steps.numbers)};
  key.insert(key.end(), steps.numbers.begin(), steps.numbers.end());
  key.insert(key.end(), streamed.begin(), streamed.end());
  for (const Step& step : steps.list) {
    // The routine stands for its type and its functions, and so for the number of operands.
    key.insert(key.end(), {reinterpret_cast<intptr_t>(step.routine), step.result});
    for (int i = 0; i < step.operandCount; ++i) {
      key.push_back(2 * step.operands[i].slot + step.operands[i].stride);
    }
  }
  return key;
}

}  // namespace

std::shared_ptr<const MachineCode> machineCodeOf(const Steps& steps,
                                                 const std::vector<int>& streamed) {
  // The code does not depend on shapes, so the layers of a model and its plans share it.
  constexpr size_t kMostKept = 256;
  thread_local std::map<Ints, std::shared_ptr<const MachineCode>> known;
  const Ints key = keyOf(steps, streamed);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() >= kMostKept) known.clear();
  return known[key] = generate(steps, streamed);
}

}  // namespace regrad::kernels::tile
