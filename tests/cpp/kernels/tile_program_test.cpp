#include "kernels/tile_program.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/harness.hpp"
#include "kernels/tile/routines.hpp"
#include "kernels/tile/steps.hpp"

namespace regrad::kernels {
namespace {

using enum Scalar;
constexpr DType kFloat = DType::float32;
constexpr DType kBool = DType::boolean;

/// Only functions that round exactly, so that all but sums must match to the bit.
float evaluate(Scalar function, float a, float b, float c) {
  switch (function) {
    case cast: return a != 0;
    case neg: return -a;
    case relu: return std::max(a, 0.0f);
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case max: return std::max(a, b);
    case equal: return a == b;
    case less: return a < b;
    case lessEqual: return a <= b;
    case bitAnd: return a != 0 && b != 0;
    case select: return a != 0 ? b : c;
    case clamp: return std::min(std::max(a, b), c);
    default: return kNan;
  }
}

/// Random values for just the range that each input's strides reach.
Trial randomInputs(const TileProgram& program, Random& random) {
  Trial trial;
  for (const auto& [dtype, strides] : program.inputs) {
    int64_t low = 0;
    int64_t high = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      (strides[axis] < 0 ? low : high) +=
          strides[axis] * std::max<int64_t>(program.shape[axis] - 1, 0);
    }
    const Floats values = randomFloats(random, high - low + 1, -1, 1.5f);
    Bytes bools(values.size());
    std::ranges::transform(values, bools.begin(), [](float x) { return x > 0; });
    trial.inputs.push_back(dtype == kBool ? bools : bytesOf(values));
    trial.origins.push_back(-low * (dtype == kBool ? 1 : 4));
  }
  return trial;
}

std::vector<std::vector<Expected>> interpret(const TileProgram& program, const Trial& trial) {
  std::vector<std::vector<Expected>> outputs;
  std::vector<Ints> strides;
  for (const auto& output : program.outputs) {
    Ints kept = program.shape;
    for (const int64_t axis : output.summedAxes) kept[axis] = 1;
    outputs.emplace_back(product(kept), Expected{0});
    strides.push_back(denseStrides(kept));
    for (const int64_t axis : output.summedAxes) strides.back()[axis] = 0;
  }
  Floats values;
  forEachIndex(program.shape, [&](const Index& index, int64_t) {
    values.clear();
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const uint8_t* origin = trial.inputs[i].data() + trial.origins[i];
      const int64_t at = offsetOf(index, program.inputs[i].strides);
      values.push_back(program.inputs[i].dtype == kBool
                           ? static_cast<float>(origin[at])
                           : reinterpret_cast<const float*>(origin)[at]);
    }
    values.insert(values.end(), program.constants.begin(), program.constants.end());
    for (const auto& [function, x, to] : program.instructions) {
      values.push_back(evaluate(function, values[x[0]], values[x[1]], values[x[2]]));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Expected& place = outputs[i][offsetOf(index, strides[i])];
      const float value = values[program.outputs[i].value];
      place.value += value;
      // Equal terms, as broadcasts give, round the same way all along a chain of additions.
      if (!program.outputs[i].summedAxes.empty())
        place.tolerance += 32 * kEpsilon * std::abs(value);
    }
  });
  return outputs;
}

/// Gives each output that may take the memory of an input one to take.
void aliasWherePossible(const TileProgram& program, Trial& trial) {
  size_t input = 0;
  for (size_t output = 0; output < program.outputs.size(); ++output) {
    if (!program.outputs[output].summedAxes.empty() || product(program.shape) == 0) continue;
    for (; input < program.inputs.size() && !trial.aliases.contains(output); ++input) {
      if (program.inputs[input].dtype == program.outputs[output].dtype &&
          program.inputs[input].strides == denseStrides(program.shape)) {
        trial.aliases[output] = input;
      }
    }
  }
}

void checkProgram(const TileProgram& program, Random& random, bool aliased) {
  SCOPED_TRACE(toString(program.shape));
  Trial trial = randomInputs(program, random);
  if (aliased) aliasWherePossible(program, trial);
  const auto expected = interpret(program, trial);
  for (size_t i = 0; i < expected.size(); ++i) {
    trial.outputBytes.push_back(std::ssize(expected[i]) *
                                (program.outputs[i].dtype == kBool ? 1 : 4));
  }
  const auto check = [&](const std::vector<Bytes>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Bytes actual = program.outputs[i].dtype == kBool
                               ? bytesOf(Floats(outputs[i].begin(), outputs[i].end()))
                               : outputs[i];
      EXPECT_TRUE(matches(actual, expected[i])) << " of output " << i;
    }
  };
  checkKernel([&](int threads) { return tileProgram(program, threads); }, trial, check);
}

template <class T>
T pick(Random& random, const std::vector<T>& choices) {
  return choices[randomInt(random, 0, std::ssize(choices) - 1)];
}

Ints randomShape(Random& random) {
  const Ints sizes{1, 1, 2, 3, 3, 5, 7, 16, 24, 33, 64, 100, 144, 257, 513, 1280, 5000};
  Ints shape(randomInt(random, 0, 4));
  do {
    for (int64_t& size : shape) size = randomInt(random, 0, 60) == 0 ? 0 : pick(random, sizes);
  } while (product(shape) > 70000);
  return shape;
}

/// Dense half of the time, and else any mix of transposed, broadcast, spread out and reversed.
Ints randomStrides(Random& random, const Ints& shape) {
  if (randomInt(random, 0, 1) == 0) return denseStrides(shape);
  Ints order = sequence(0, std::ssize(shape));
  std::ranges::reverse(order);
  if (randomInt(random, 0, 3) == 0) std::ranges::shuffle(order, random);
  Ints strides(shape.size());
  int64_t extent = 1;
  for (const int64_t axis : order) {
    strides[axis] = extent * pick<int64_t>(random, {0, 0, 0, 1, 1, 1, 2, -1});
    extent = std::max(extent, std::abs(strides[axis]) * shape[axis]);
  }
  return strides;
}

TileProgram randomProgram(Random& random) {
  TileProgram program{randomShape(random)};
  std::vector<int> all;
  std::vector<int> bools;
  const auto define = [&](bool boolean) {
    all.push_back(static_cast<int>(all.size()));
    if (boolean) bools.push_back(all.back());
  };
  for (int64_t i = randomInt(random, 0, 5); i > 0; --i) {
    program.inputs.push_back({pick<DType>(random, {kFloat, kFloat, kFloat, kBool}),
                              randomStrides(random, program.shape)});
    define(program.inputs.back().dtype == kBool);
  }
  program.constants = {1, -0.75f};
  define(true);
  define(false);
  // The latest value is the likeliest operand, which makes chains.
  const auto operand = [&](const std::vector<int>& from) {
    return randomInt(random, 0, 2) == 0 ? from.back() : pick(random, from);
  };
  for (int64_t i = randomInt(random, 0, 12); i > 0; --i) {
    const auto f = pick<Scalar>(random, {cast, neg, relu, add, add, add, sub, sub, mul, mul, max,
                                         equal, less, lessEqual, bitAnd, select, clamp});
    program.instructions.push_back({f,
                                    {operand(f == bitAnd || f == select ? bools : all),
                                     operand(f == bitAnd ? bools : all), operand(all)}});
    define(f == cast || (f >= equal && f <= bitAnd));
  }
  for (int64_t i = randomInt(random, 1, 4); i > 0; --i) {
    const int64_t kind = randomInt(random, 0, 5);
    TileProgram::Output output{operand(kind == 0 ? bools : all), kind == 0 ? kBool : kFloat, {}};
    for (int64_t axis = 0; kind > 2 && axis < std::ssize(program.shape); ++axis) {
      if (randomInt(random, 0, 1) == 0) output.summedAxes.push_back(axis);
    }
    program.outputs.push_back(output);
  }
  return program;
}

TEST(TileProgram, RandomProgramsMatchAnInterpreter) {
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    checkProgram(randomProgram(random), random, seed % 2 == 1);
  }
}

/// The functions one after the other, each with new inputs, of which every third is a scalar.
TileProgram programOf(const tile::Chain& chain) {
  TileProgram program{.shape = {203}, .inputs = {{kFloat, {1}}}};
  for (const Scalar function : chain) {
    const int next = static_cast<int>(program.inputs.size());
    program.instructions.push_back({function, {0, next, next + 1}});
    for (int i = 1; i < arityOf(function); ++i) {
      program.inputs.push_back({function == bitAnd ? kBool : kFloat, {(next + i) % 3 != 0}});
    }
  }
  int value = static_cast<int>(program.inputs.size());
  for (auto& instruction : std::span(program.instructions).subspan(1)) {
    instruction.operands[0] = value++;
  }
  for (auto& [function, operands, to] : program.instructions) {
    std::fill(operands.begin() + arityOf(function), operands.end(), 0);
  }
  program.outputs = {{value, kFloat, {}}};
  return program;
}

TEST(TileProgram, EachChainIsOneStepWithTheBitsOfItsLinks) {
  const std::vector<Scalar> links{neg,  relu,      add,    sub,    mul,  equal,
                                  less, lessEqual, bitAnd, select, clamp};
  Random random(1);
  for (int length = 2; length <= 5; ++length) {
    forEachIndex(Ints(length, std::ssize(links)), [&](const Index& index, int64_t) {
      const tile::Chain chain = permuted(links, Ints(index.begin(), index.begin() + length));
      if (tile::findRoutine(chain, kFloat) == nullptr) return;
      const TileProgram program = programOf(chain);
      const std::vector<bool> uniform(program.inputs.size());
      EXPECT_EQ(tile::compileSteps(program, uniform, {tile::Write::assign}).list.size(), 1);
      checkProgram(program, random, false);
    });
  }
}

TEST(TileProgram, BatchNormBackward) {
  Random random(1);
  for (const Ints& shape : std::vector<Ints>{{2, 17001, 16},
                                             {3, 700, 24},
                                             {2, 333, 144},
                                             {2, 49, 1280},
                                             {1, 40, 9001},
                                             {3, 9001, 3}}) {
    const TileProgram::Input dense{kFloat, denseStrides(shape)};
    const TileProgram program{
        .shape = shape,
        .inputs = {dense, dense, dense, {kFloat, {0, 0, 1}}},  // g, y, x, mean
        .constants = {0},
        .instructions = {{less, {4, 1}}, {select, {5, 0, 4}}, {sub, {2, 3}}, {mul, {6, 7}}},
        .outputs = {{6, kFloat, {}}, {6, kFloat, {0, 1}}, {8, kFloat, {0, 1}}, {8, kFloat, {1}}}};
    checkProgram(program, random, true);
  }
}

// One chain of additions would be off by several percent.
TEST(TileProgram, LongSumsStayAccurate) {
  constexpr int64_t kCount = 1 << 22;
  for (const int64_t columns : {1, 3}) {
    const TileProgram program{
        .shape = {kCount, columns}, .inputs = {{kFloat, {0, 1}}}, .outputs = {{0, kFloat, {0}}}};
    const double sum = 0.1f * double{kCount};
    expectOutputs([&](int threads) { return tileProgram(program, threads); },
                  {{bytesOf(Floats(columns, 0.1f))}},
                  {std::vector<Expected>(columns, {sum, 32 * kEpsilon * sum})});
  }
}

TEST(TileProgram, TemporariesAreReused) {
  TileProgram program{.shape = {8}, .inputs = {{kFloat, {1}}}, .outputs = {{100, kFloat, {}}}};
  for (int value = 0; value < 100; ++value) program.instructions.push_back({max, {value, value}});
  EXPECT_EQ(tile::compileSteps(program, {false}, {tile::Write::assign}).slotCount, 3);
}

}  // namespace
}  // namespace regrad::kernels
