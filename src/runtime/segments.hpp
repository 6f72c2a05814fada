#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/host_loops.hpp"
#include "runtime/run.hpp"
#include "runtime/runtime.hpp"

namespace regrad {

inline bool isFromData(Dim dim) {
  return !dim.isStatic() && dim.value().node().source() == Node::Source::data;
}

/// What one run is given, beside the runtime's state.
struct Arguments {
  const Feed& inputs;
  const std::map<std::string, int64_t>& symbols;
  std::vector<TensorView> observed{};
  std::vector<TensorView> given{};  ///< one for each value that `Segments` is given

  /// For an input that is fed or observed.
  const TensorView& at(const InputKey& key) const;
};

/// Runs a prepared computation. It is cut where a size depends on data, and at each host call, so
/// that every segment has static shapes once those before it have run. Most have a single segment.
/// Each segment is planned for each set of shapes that it meets.
class Segments {
 public:
  /// Borrows the computation's graph. `keys` and `counts` go into reports. The `given` values are
  /// not computed: each run is handed them.
  Segments(Runtime& runtime, const plan::Computation& computation, std::vector<ResultKey> keys = {},
           RuleCounts counts = {}, Values given = {});

  /// The results are its `leaves`. Without `finish` it plans, and runs no more than that takes.
  Run run(const Arguments& arguments, bool finish = true);
  /// The same in the memory of `run`, which is new, or an earlier run whose results are done with.
  void runInto(Run& run, const Arguments& arguments, bool finish = true);

 private:
  struct Cached {
    std::shared_ptr<CompiledPlan> plan;
    int64_t lastUse = 0;
  };
  struct Segment {
    Values sizes;   ///< the scalars that it takes as constants
    Values handed;  ///< what it reads of earlier segments
    plan::Computation computation;
    std::vector<const Node*> nodes;  ///< those that it computes, oldest first
    std::vector<const Node*> calls;  ///< the host calls that follow it
    std::map<Ints, Cached> plans;
  };
  using Known = std::unordered_map<Value, Tensor>;

  void cut(const plan::Computation& computation);
  const std::shared_ptr<CompiledPlan>& planOf(Segment& segment, const Arguments& arguments,
                                              const Known& known);
  std::shared_ptr<CompiledPlan> compile(const Segment& segment, const Ints& sizes,
                                        const Known& known);
  void execute(const Segment& segment, const Arguments& arguments, Run& run,
               size_t firstBlock) const;

  Runtime& runtime_;
  std::vector<ResultKey> keys_;
  RuleCounts counts_;
  Values given_;
  HostLoops loops_;
  std::vector<Segment> segments_;
  int64_t clock_ = 0;
  Ints key_;
};

}  // namespace regrad
