#include "kernels/tile/plan.hpp"

#include "base/error.hpp"
#include "base/forced_paths.hpp"
#include "base/memory.hpp"
#include "kernels/strided.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels::tile {
namespace {

constexpr int64_t kTasksPerThread = 8;  // evens out the threads, yet few broadcasts are repeated
// Prefetching saves a third of the time of arrays in memory, and costs those in cache a fifth.
constexpr int64_t kCachedBytes = int64_t{8} << 20;
constexpr int64_t kFewestAssembled = 16
                                     << 10;  // bytes of an array, below which no code is generated

/// The strides of the inputs and then of the outputs, which have 0 where they sum.
Strided arraysOf(const TileProgram& program) {
  Strided arrays{program.shape, {}};
  arrays.strides.reserve(program.inputs.size() + program.outputs.size());
  for (const auto& input : program.inputs) arrays.strides.push_back(input.strides);
  for (const auto& output : program.outputs) {
    Ints& strides = arrays.strides.emplace_back(denseStrides(keptShape(program, output)));
    for (const int64_t axis : output.summedAxes) strides[axis] = 0;
  }
  return mergeAxes(arrays);
}

void requireHeld(DType dtype, DType real) {
  require(
      real == DType::float32 ? dtype != DType::float64 : dtype == real || dtype == DType::boolean,
      "a tile of {} cannot hold {}", dtype_name(real), dtype_name(dtype));
}

Load planLoad(const Tiling& tiling, DType real, DType dtype, const Ints& strides) {
  requireHeld(dtype, real);
  Load load{Load::Way::copied, dtype, codecOf(dtype), tiling.gridStrides(strides),
            tiling.runsOf(strides)};
  if (load.runs.starts.size() > 1) return load;
  if (dtype == real && (load.runs.stride == 1 || load.runs.length == 1)) {
    load.way = Load::Way::inPlace;
  } else if (load.runs.stride == 0) {
    load.way = Load::Way::uniform;
    load.runs.length = std::min(load.runs.length, kGroup);
  }
  return load;
}

Sum planSum(const Tiling& tiling, int output, int slot, const Ints& strides, int64_t size) {
  Sum sum{.way = Sum::Way::eachTile,
          .output = output,
          .slot = slot,
          .strides = tiling.gridStrides(strides),
          .partStrides = Ints(tiling.grid.size()),
          .runs = tiling.runsOf(strides),
          .places = tiling.placesOf(strides),
          .size = size,
          .parts = 1};
  if (sum.places == tiling.tileElements) {
    sum.way = Sum::Way::inPlace;
  } else if (sum.strides.back() == 0 && tiling.grid.back().boxTiles > 1) {
    sum.way = Sum::Way::afterSweep;
  }
  for (size_t axis = tiling.grid.size(); axis-- > 0;) {
    if (sum.strides[axis] != 0) continue;
    sum.partStrides[axis] = sum.parts * size;
    sum.parts *= tiling.grid[axis].boxes;
  }
  return sum;
}

/// Compiles the steps. An input that is folded as it is lends its slot to the sum.
void planSteps(Plan& plan, const TileProgram& program) {
  std::vector<bool> uniform(plan.loads.size());
  for (size_t i = 0; i < uniform.size(); ++i) uniform[i] = plan.loads[i].way == Load::Way::uniform;
  std::vector<Write> writes(program.outputs.size(), Write::assign);
  for (Sum& sum : plan.sums) {
    const int value = program.outputs[sum.output].value;
    if (sum.way != Sum::Way::eachTile) {
      writes[sum.output] = Write::add;
    } else if (value < std::ssize(uniform) && !uniform[value]) {
      writes[sum.output] = Write::nothing;
      sum.slot = value;
    }
  }
  plan.steps = compileSteps(program, uniform, writes);
}

std::vector<int> inputsReadAfter(const Plan& plan, int written) {
  std::vector<bool> read(plan.steps.slotCount);
  for (const Sum& sum : plan.sums) read[sum.slot] = true;
  for (auto step = plan.steps.list.rbegin(); step->result != written; ++step) {
    for (int i = 0; i < step->operandCount; ++i) read[step->operands[i].slot] = true;
  }
  std::vector<int> inputs;
  for (int i = 0; i < std::ssize(plan.loads); ++i) {
    if (read[i] && plan.loads[i].way == Load::Way::inPlace) inputs.push_back(i);
  }
  return inputs;
}

std::vector<int> streamedSlots(const Plan& plan) {
  std::vector<int> slots;
  for (int i = 0; i < std::ssize(plan.loads); ++i) {
    const Load& load = plan.loads[i];
    if (load.way == Load::Way::inPlace && load.strides == plan.denseStrides) slots.push_back(i);
  }
  for (const Store& store : plan.stores) {
    if (store.dtype == plan.steps.real) slots.push_back(store.slot);
  }
  return slots;
}

void planScratch(Plan& plan, int workers) {
  const int64_t tileRoom = roundUp(plan.tiling.tileElements, kTileSlack) + kTileSlack;
  Ints sizes;
  for (const Load& load : plan.loads) {
    sizes.push_back(load.way == Load::Way::inPlace   ? 0
                    : load.way == Load::Way::uniform ? kGroup
                                                     : tileRoom);
  }
  sizes.resize(sizes.size() + plan.constants.size(), kGroup);
  sizes.resize(plan.steps.slotCount, tileRoom);
  plan.slotOffsets = {0};
  for (const int64_t size : sizes) plan.slotOffsets.push_back(plan.slotOffsets.back() + size);

  plan.frameBytes =
      roundUp(bytesOf(plan.steps.real, plan.slotOffsets.back()) + sizes.size() * sizeof(void*) +
                  plan.loads.size() * sizeof(LoadState),
              kAlignment);
  if (workers > 1) plan.frameBytes = spacedOut(plan.frameBytes);
  plan.scratchBytes = workers * plan.frameBytes;
  for (Sum& sum : plan.sums) {
    sum.partialsAt = plan.scratchBytes;
    if (sum.parts == 1) continue;
    plan.scratchBytes += roundUp(bytesOf(plan.steps.real, sum.parts * sum.size), kAlignment);
  }
}

}  // namespace

Ints keptShape(const TileProgram& program, const TileProgram::Output& output) {
  Ints shape = program.shape;
  for (const int64_t axis : output.summedAxes) shape[axis] = 1;
  return shape;
}

Plan makePlan(const TileProgram& program, int threads) {
  const Strided arrays = arraysOf(program);
  const int64_t total = product(arrays.shape);
  const int inputs = static_cast<int>(program.inputs.size());
  const int firstOutputSlot = inputs + static_cast<int>(program.constants.size());
  Ints sizes;
  std::vector<Ints> sumStrides;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    sizes.push_back(product(keptShape(program, program.outputs[i])));
    if (sizes[i] < total) sumStrides.push_back(arrays.strides[inputs + i]);
  }

  Plan plan{.tiling = Tiling(arrays.shape, sumStrides), .constants = program.constants};
  plan.denseStrides = plan.tiling.gridStrides(denseStrides(arrays.shape));
  plan.loads.reserve(inputs);
  for (int i = 0; i < inputs; ++i) {
    plan.loads.push_back(
        planLoad(plan.tiling, program.real, program.inputs[i].dtype, arrays.strides[i]));
  }
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const int slot = firstOutputSlot + i;
    if (sizes[i] < total) {
      plan.sums.push_back(planSum(plan.tiling, i, slot, arrays.strides[inputs + i], sizes[i]));
    } else {
      const DType dtype = program.outputs[i].dtype;
      requireHeld(dtype, program.real);
      plan.stores.push_back({i, slot, dtype, codecOf(dtype), {}});
    }
  }
  planSteps(plan, program);
  for (Store& store : plan.stores) store.readLater = inputsReadAfter(plan, store.slot);
  const std::vector<int> streamed = streamedSlots(plan);
  const int64_t bytes = bytesOf(program.real, total);
  if (bytes >= kFewestAssembled || takenByForce(Path::assembly))
    plan.code = machineCodeOf(plan.steps, streamed);
  // A single step reads all its arrays at once anyway.
  if (plan.steps.list.size() > 1 &&
      (bytes * std::ssize(streamed) >= kCachedBytes || takenByForce(Path::prefetching)))
    plan.prefetchedSlots = streamed;

  const int64_t work = total * (std::ssize(plan.steps.list) + 1) / 2;
  const int64_t most = threads == 1 ? 1 : std::min(plan.tiling.boxCount, kTasksPerThread * threads);
  plan.tasks = most > 1 && takenByForce(Path::threads)
                   ? most
                   : std::clamp<int64_t>(work / kTaskElements, 1, most);
  planScratch(plan, plan.tasks == 1 ? 1 : threads);
  return plan;
}

}  // namespace regrad::kernels::tile
