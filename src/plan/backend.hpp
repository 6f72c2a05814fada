#pragma once

#include <memory>
#include <set>
#include <span>

#include "plan/plan.hpp"

namespace regrad::plan {

/// Sums memory over the GPUs of several processes. Destroying it gives up what is under way.
class DeviceLink {
 public:
  virtual ~DeviceLink() = default;
  /// Tells the GPUs of one host apart. Each process needs its own.
  virtual std::string place() const = 0;
  /// One process makes the invitation, and all join with it.
  virtual std::string invite() = 0;
  virtual void join(const std::string& invitation, int rank, int size) = 0;
  /// In place, of float32 or float64.
  virtual void startSum(DType dtype, void* memory, int64_t count) = 0;
  /// Throws if a sum has failed.
  virtual bool isDone() = 0;
};

/// The memory of a device that does not use the host's. Calls take effect in order, among the runs
/// of the device's plans.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  /// As in TensorView::gpu.
  virtual int gpu() const = 0;
  /// Whether the user wants results left there.
  virtual bool keepsResults() const = 0;
  /// It may outlive the back end.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  /// These two are done with the host's side when they return.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  virtual void zero(void* memory, size_t bytes) = 0;
  /// Throws the reason where there is none.
  virtual std::unique_ptr<DeviceLink> link() = 0;
};

/// Which inputs and results of a run are in a DeviceMemory. Every updated input is.
struct Residence {
  std::vector<bool> inputs, results;
  bool isShared = false;  ///< whether some are the user's, whose own work may use them
};

/// A plan that is ready to run.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Comes before `compute`, on a back end that has a DeviceMemory.
  virtual void expect(const Residence& /*residence*/) {}
  /// Fills `results` from `inputs`, which are in the order of Plan::inputs, and changes nothing
  /// else.
  virtual void compute(std::span<const void* const> inputs, std::span<void* const> results) = 0;
  /// Overwrites the updated inputs. It follows `compute`, with no other run on the device between.
  virtual void update() = 0;
  /// With the kernels' scratch memory.
  virtual size_t arenaBytes() const = 0;
  /// From now on, each run lowers `seconds[i]` to the time of the plan's step i, if that is less.
  virtual void profile(std::span<double> seconds) = 0;
};

/// On a CPU, a pass over memory takes about as long as this many additions on each element.
constexpr int kCostOfAPass = 6;

/// What the planner and the runtime know of a device. The defaults describe one that runs each
/// primitive by itself on dense tensors.
struct Capabilities {
  bool usesViews = false;  ///< reshapes and strided views are free until a kernel needs them dense
  bool runsSlabs = false;  ///< it runs steps of the kind `slabs`
  bool fusesFloat64Apart = false;    ///< a fused step is all in float64, or not at all
  bool marksMixedPrecision = false;  ///< its products in bfloat16 are float32 with ops::kMayRound
  bool roundsOperands = false;       ///< and its kernels then round them, which is faster
  /// Its 16-bit products want rows of a multiple of 8 elements, and its cross-entropy reads their
  /// results as they are.
  bool hasMatrixUnits = false;
  bool runsSideBySide = false;  ///< several of its kind can run at once, each on its own threads
  int costOfAPass = kCostOfAPass;
  size_t overlap = 0;  ///< how many steps may pass before one is over, if none depends on it
};

/// A device. It sees static shapes only.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Capabilities capabilities() const { return {}; }

  /// Whether a composite can run as it is, not expanded.
  virtual bool hasKernel(const Node& /*composite*/) const { return false; }
  /// Whether an element-wise node or a sum can be part of a fused step, which reads any layout.
  virtual bool fuses(const Node& /*node*/) const { return false; }
  /// Whether the kernel of `node` can go on to compute `chain`, element-wise nodes of which each
  /// reads the one before. Their other operands then follow its own inputs, and are dense.
  virtual bool continues(const Node& /*node*/, std::span<const Node* const> /*chain*/) const {
    return false;
  }

  /// Whether a node's kernel takes an input, or gives its first output, in a layout that is not
  /// dense.
  virtual bool reads(const Node& /*node*/, size_t /*input*/, const ops::Layout& /*layout*/) const {
    return false;
  }
  virtual bool writes(const Node& /*node*/, const ops::Layout& /*layout*/) const { return false; }
  /// Whether an output may be the same memory as an input, where both are dense and of one type.
  virtual bool overwrites(const Step& /*step*/, size_t /*output*/, size_t /*input*/) const {
    return false;
  }

  /// The float32 multiply-adds a second that the device can reach, or 0 if that is not known.
  virtual double peak() { return 0; }

  /// The host's threads on which it runs kernels, if it does.
  virtual ThreadPool* hostPool() { return nullptr; }

  /// Null where its kernels work on the host's memory.
  virtual DeviceMemory* memory() { return nullptr; }

  /// What the user should hear of, since the last call.
  virtual std::set<std::string> takeWarnings() { return {}; }

  /// The executable borrows the back end and the plan's graph.
  virtual std::unique_ptr<Executable> load(const Plan& plan) = 0;
};

}  // namespace regrad::plan
