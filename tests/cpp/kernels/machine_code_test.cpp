#include "kernels/tile/machine_code.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "kernels/tile/x86.hpp"

namespace regrad::kernels::tile {
namespace {

constexpr int64_t kCount = 4 * kGroup;

/// Long programs of many inputs run out of registers, and exp cuts them into several loops.
TileProgram randomProgram(std::mt19937& random, DType real) {
  using enum Scalar;
  const std::vector<Scalar> functions = {neg, abs,       sqrt,   relu,  add,   sub,    mul,
                                         div, min,       max,    equal, less,  bitNot, select,
                                         exp, lessEqual, bitAnd, bitOr, clamp, round};
  const auto below = [&](size_t end) { return static_cast<int>(random() % end); };
  TileProgram program{{kCount}, std::vector<TileProgram::Input>(1 + below(16)), {0.0f, 6.0f}};
  program.real = real;
  size_t values = program.inputs.size() + program.constants.size();
  std::vector<int> truths;
  for (int left = 1 + below(40); left > 0; --left) {
    const Scalar function = functions[below(functions.size())];
    std::array operands = {below(values), below(values), below(values)};
    if (function == bitAnd || function == bitOr) {
      if (truths.empty()) continue;
      operands = {truths[below(truths.size())], truths[below(truths.size())], 0};
    }
    if (function == equal || function == less || function == lessEqual || function == bitAnd)
      truths.push_back(static_cast<int>(values));
    program.instructions.push_back({function, operands});
    ++values;
  }
  for (int left = 1 + below(8); left > 0; --left) {
    program.outputs.push_back({below(values), real, {}});
  }
  return program;
}

template <class T>
using Slots = std::vector<std::vector<T>>;

template <class T>
Slots<T> after(const std::vector<Step>& list, Slots<T> slots) {
  std::vector<void*> pointers;
  for (std::vector<T>& slot : slots) pointers.push_back(slot.data());
  Lookahead none{};
  for (const Step& step : list) step.routine(step, pointers.data(), kCount, none);
  return slots;
}

template <class T>
void checkRandomPrograms() {
  const std::vector<T> special = {0.0, -0.0, 1, 6, NAN, INFINITY, -INFINITY};
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&] {
      return random() % 8 == 0 ? special[random() % special.size()]
                               : std::normal_distribution<T>()(random);
    };
    TileProgram program = randomProgram(random, dtype_of<T>());
    for (double& constant : program.constants) constant = random() % 4 == 0 ? NAN : draw();
    std::vector<bool> uniform(program.inputs.size());
    for (auto&& is : uniform) is = random() % 4 == 0;
    std::vector<Write> writes(program.outputs.size());
    for (Write& write : writes) write = random() % 3 == 0 ? Write::add : Write::assign;
    const Steps steps = compileSteps(program, uniform, writes);

    Slots<T> slots(steps.slotCount, std::vector<T>(kCount));
    const size_t firstOutput = uniform.size() + program.constants.size();
    for (size_t i = 0; i < slots.size(); ++i) {
      std::ranges::generate(slots[i], draw);
      if (i >= uniform.size() && i < firstOutput)
        slots[i][0] = static_cast<T>(program.constants[i - uniform.size()]);
      if (i < uniform.size() ? uniform[i] : i < firstOutput)
        std::ranges::fill(slots[i], T{slots[i][0]});
    }

    const auto code = machineCodeOf(steps, {0});
    const auto isPlain = [](const auto& chain) {
      return std::ranges::all_of(*chain, x86::assembles);
    };
    ASSERT_EQ(code != nullptr, vectorBytes() >= 32 && std::ranges::any_of(steps.chains, isPlain));
    if (code == nullptr) continue;
    const Slots<T> got = after(code->list, slots), expected = after(steps.list, slots);
    for (int slot = 0; slot < steps.firstTemporary; ++slot) {
      for (int64_t i = 0; i < kCount; ++i) {
        const T a = got[slot][i], b = expected[slot][i];
        ASSERT_TRUE((a == b && std::signbit(a) == std::signbit(b)) ||
                    (std::isnan(a) && std::isnan(b)))
            << "seed " << seed << ", slot " << slot << ": " << a << " for " << b;
      }
    }
  }
}

TEST(MachineCode, GivesTheBitsOfThePrecompiledRoutines) {
  checkRandomPrograms<float>();
  checkRandomPrograms<double>();
}

}  // namespace
}  // namespace regrad::kernels::tile
