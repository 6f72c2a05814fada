#include "kernels/tile_program.hpp"

#include <algorithm>

#include "kernels/real.hpp"
#include "kernels/tasks.hpp"
#include "kernels/tile/plan.hpp"

namespace regrad::kernels {
namespace tile {
namespace {

template <class T>
T* partialsOf(const Sum& sum, const Call& call) {
  return sum.parts == 1 ? call.out<T>(sum.output)
                        : reinterpret_cast<T*>(call.scratch + sum.partialsAt);
}

void loadConverted(const Load& load, const std::byte* array, float* tile, int64_t count) {
  const Runs& runs = load.runs;
  const int64_t* start = runs.starts.data();
  for (int64_t at = 0; at < count; at += runs.length) {
    const int64_t length = std::min(runs.length, count - at);
    load.codec.load(array + *start++ * load.codec.bytes, runs.stride, tile + at,
                    runs.stride == 0 ? 1 : length);
    if (runs.stride == 0) std::fill_n(tile + at, length, tile[at]);
  }
}

/// Runs boxes in one worker's frame.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const Transfers<T>& transfers, const Call& call, int worker)
      : plan_(plan),
        transfers_(transfers),
        call_(call),
        last_(plan.tiling.grid.size() - 1),
        isSteady_(isSteady()),
        memory_(reinterpret_cast<T*>(call.scratch + worker * plan.frameBytes)),
        slots_(reinterpret_cast<void**>(memory_ + plan.slotOffsets.back())),
        states_(reinterpret_cast<LoadState*>(slots_ + plan.steps.slotCount)) {
    for (int i = 0; i < plan.steps.slotCount; ++i) slots_[i] = ownMemory(i);
    std::fill_n(states_, plan.loads.size(), LoadState{});
    size_t slot = plan.loads.size();
    for (const double value : plan.constants)
      std::fill_n(tileOf(slot++), kGroup, static_cast<T>(value));
  }

  void runBox(int64_t number) {
    for (size_t i = last_ + 1; i-- > 0;) {
      const Tiling::Axis& axis = plan_.tiling.grid[i];
      box_[i] = number % axis.boxes;
      number /= axis.boxes;
      tile_[i] = begin_[i] = box_[i] * axis.boxTiles;
      end_[i] = std::min(axis.tiles, begin_[i] + axis.boxTiles);
    }
    do {
      sweep();
    } while (nextSweep());
  }

 private:
  T* ownMemory(int slot) const { return memory_ + plan_.slotOffsets[slot]; }
  T* tileOf(size_t slot) const { return static_cast<T*>(slots_[slot]); }

  bool nextSweep() {
    for (size_t i = last_; i-- > 0; tile_[i] = begin_[i]) {
      if (++tile_[i] < end_[i]) return true;
    }
    return false;
  }

  /// Runs the box's tiles along the last axis of the grid.
  void sweep() {
    const Tiling& tiling = plan_.tiling;
    int64_t& tile = tile_[last_];
    tile = 0;
    for (size_t i = 0; i < plan_.loads.size(); ++i) {
      states_[i].origin = offsetOf(tile_, plan_.loads[i].strides);
    }
    const int64_t denseOrigin = offsetOf(tile_, plan_.denseStrides);
    for (tile = begin_[last_]; tile < end_[last_]; ++tile) {
      const int64_t count = tiling.rowsOf(tile) * tiling.rowElements;
      const int64_t at = denseOrigin + tile * tiling.tileElements;
      loadInputs(tile, count);
      for (const Store& store : plan_.stores) {
        if (!isHeldBack(store)) slots_[store.slot] = call_.out<T>(store.output) + at;
      }
      for (const Sum& sum : plan_.sums) beginSum(sum, count);
      runSteps(count);
      for (const Sum& sum : plan_.sums) endSum(sum, count);
      for (const Store& store : plan_.stores) endStore(store, at, count);
      if (isSteady_) runMiddle();
    }
  }

  /// Whether tiles that neither begin nor end a sweep differ only in where their arrays lie.
  bool isSteady() const {
    const auto stays = [&](const Load& load) {
      return load.way == Load::Way::inPlace || load.strides[last_] == 0;
    };
    const auto goesOn = [](const Sum& sum) { return sum.way == Sum::Way::afterSweep; };
    const auto isCopied = [&](const Store& store) { return isHeldBack(store); };
    return std::ranges::all_of(plan_.loads, stays) && std::ranges::all_of(plan_.sums, goesOn) &&
           std::ranges::none_of(plan_.stores, isCopied);
  }

  /// Runs the tiles after the current one, but for the sweep's last.
  void runMiddle() {
    const int64_t count = plan_.tiling.tileElements;
    for (int64_t& tile = tile_[last_]; tile + 2 < end_[last_]; ++tile) {
      for (size_t i = 0; const Load& load : plan_.loads) {
        slots_[i] = tileOf(i) + load.strides[last_];
        ++i;
      }
      for (const Store& store : plan_.stores) slots_[store.slot] = tileOf(store.slot) + count;
      runSteps(count);
    }
  }

  void loadInputs(int64_t tile, int64_t count) {
    size_t i = 0;
    for (const Load& load : plan_.loads) {
      LoadState& state = states_[i];
      const int64_t offset = state.origin + tile * load.strides[last_];
      if (load.way == Load::Way::inPlace) {
        slots_[i] = const_cast<T*>(call_.in<T>(i)) + offset;  // no step writes to it
      } else if (offset != state.heldOffset || count > state.heldCount) {
        const int64_t length = load.way == Load::Way::uniform ? load.runs.length : count;
        if (load.dtype == DType::boolean) {
          transfers_.loadBools(call_.in<uint8_t>(i) + offset, load.runs, tileOf(i), length);
        } else if (load.dtype == dtype_of<T>()) {
          transfers_.loadReals(call_.in<T>(i) + offset, load.runs, tileOf(i), length);
        } else if constexpr (!kIsDouble<T>) {
          loadConverted(load, call_.in<std::byte>(i) + offset * load.codec.bytes, tileOf(i),
                        length);
        }
        state.heldOffset = offset;
        state.heldCount = count;
      }
      ++i;
    }
  }

  void runSteps(int64_t count) const {
    const std::vector<int>& prefetched = plan_.prefetchedSlots;
    Lookahead ahead{.offset = count};
    if (!prefetched.empty()) {
      ahead.advance = ceilDiv(kGroup, std::ssize(plan_.steps.list));
      for (size_t i = 0; i < ahead.arrays.size(); ++i) {
        ahead.arrays[i] = slots_[prefetched[std::min(i, prefetched.size() - 1)]];
      }
    }
    const bool isAssembled = plan_.code && count % kGroup == 0;
    for (const Step& step : isAssembled ? plan_.code->list : plan_.steps.list)
      step.routine(step, slots_, count, ahead);
  }

  bool isHeldBack(const Store& store) const {
    for (const int input : store.readLater) {
      if (call_.inputs[input] == call_.outputs[store.output]) return true;
    }
    return store.dtype != dtype_of<T>();
  }

  void endStore(const Store& store, int64_t at, int64_t count) const {
    const T* values = tileOf(store.slot);
    if (store.dtype == DType::boolean) {
      transfers_.storeBools(values, call_.out<uint8_t>(store.output) + at, count);
    } else if (store.dtype == dtype_of<T>()) {
      if (values == ownMemory(store.slot))
        std::copy_n(values, count, call_.out<T>(store.output) + at);
    } else if constexpr (!kIsDouble<T>) {
      store.codec.store(values, call_.out<std::byte>(store.output) + at * store.codec.bytes, count);
    }
  }

  /// Where the current tile's partial sums begin.
  T* placeOf(const Sum& sum) const {
    return partialsOf<T>(sum, call_) + offsetOf(box_, sum.partStrides) +
           offsetOf(tile_, sum.strides);
  }

  bool isFirstAtPlace(const Sum& sum) const {
    for (size_t i = last_ + 1; i-- > 0;) {
      if (sum.strides[i] == 0 && tile_[i] != begin_[i]) return false;
    }
    return true;
  }

  void beginSum(const Sum& sum, int64_t count) {
    if (isFirstAtPlace(sum)) {
      // The last tile of an axis that is kept may have fewer places.
      const int64_t places =
          sum.strides[last_] == 0 ? sum.places : sum.places * count / plan_.tiling.tileElements;
      std::fill_n(placeOf(sum), places, T{0});
    }
    if (sum.way == Sum::Way::inPlace) {
      slots_[sum.slot] = placeOf(sum);
    } else if (sum.way == Sum::Way::afterSweep && tile_[last_] == begin_[last_]) {
      std::fill_n(tileOf(sum.slot), plan_.tiling.tileElements, T{0});
    }
  }

  void endSum(const Sum& sum, int64_t count) const {
    if (sum.way == Sum::Way::eachTile) {
      transfers_.fold(tileOf(sum.slot), sum.runs, placeOf(sum), count);
    } else if (sum.way == Sum::Way::afterSweep && tile_[last_] + 1 == end_[last_]) {
      transfers_.fold(tileOf(sum.slot), sum.runs, placeOf(sum), plan_.tiling.tileElements);
    }
  }

  const Plan& plan_;
  const Transfers<T>& transfers_;
  const Call& call_;
  size_t last_;
  bool isSteady_;
  T* memory_;
  void** slots_;
  LoadState* states_;
  // Along each axis of the grid: the box, its range of tiles, and the current tile.
  Index box_;
  Index begin_;
  Index end_;
  Index tile_;
};

template <class T>
void run(const Plan& plan, const Transfers<T>& transfers, const Call& call) {
  const int64_t boxes = plan.tiling.boxCount;
  call.pool.run(plan.tasks, [&](int64_t task, int number) {
    Worker<T> worker(plan, transfers, call, number);
    const int64_t end = (task + 1) * boxes / plan.tasks;
    for (int64_t box = task * boxes / plan.tasks; box < end; ++box) worker.runBox(box);
  });
  for (const Sum& sum : plan.sums) {
    if (sum.parts == 1) continue;
    forRanges(call.pool, sum.size, sum.parts, [&](int64_t begin, int64_t end) {
      transfers.sumParts(partialsOf<T>(sum, call) + begin, sum.parts, sum.size,
                         call.out<T>(sum.output) + begin, end - begin);
    });
  }
}

/// Over an empty shape, only sums have elements.
Kernel emptySums(const TileProgram& program) {
  Ints sizes;
  for (const auto& output : program.outputs)
    sizes.push_back(bytesOf(output.dtype, product(keptShape(program, output))));
  return {[sizes](const Call& call) {
    for (size_t i = 0; i < sizes.size(); ++i)
      std::fill_n(call.out<std::byte>(i), sizes[i], std::byte{0});
  }};
}

}  // namespace
}  // namespace tile

Kernel tileProgram(const TileProgram& program, int threads) {
  if (product(program.shape) == 0) return tile::emptySums(program);
  tile::Plan plan = tile::makePlan(program, threads);
  const size_t scratchBytes = plan.scratchBytes;
  return withReal(program.real, [&]<class T>(T) -> Kernel {
    return {[plan = std::move(plan), transfers = tile::transfers<T>()](const Call& call) {
              tile::run(plan, transfers, call);
            },
            scratchBytes};
  });
}

}  // namespace regrad::kernels
