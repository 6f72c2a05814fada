#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "base/kernel.hpp"
#include "plan/plan.hpp"

namespace regrad::backends {

struct Compiled {
  Kernel kernel;
  /// Memory that the kernel takes in place of input 1.
  std::shared_ptr<const std::byte> packed{};
  /// Or the input of the run that it takes there. Such inputs follow those of the plan.
  std::optional<size_t> packedInput{};
};

/// The kernels of a plan, and where their operands lie. It keeps no state, so that threads can run
/// it at once on memory of their own.
class Schedule {
 public:
  Schedule(const plan::Plan& plan, FunctionRef<Compiled(const plan::Step&)> compile);

  size_t steps() const { return steps_.size(); }
  /// The memory of a run, aligned to kAlignment: the tensors, and the kernels' scratch.
  size_t bytes() const { return tensorBytes_ + scratchBytes_; }

  struct Run {
    std::byte* memory;
    std::span<const void* const> inputs;
    std::span<void* const> results;
    ThreadPool& pool;
    /// Unless it is empty, each step lowers its entry to its time.
    std::span<double> seconds;
  };
  void run(const Run& run, size_t begin, size_t end) const;

 private:
  struct Address {
    plan::Buffer buffer;
    int64_t offset = 0;
  };
  struct Step {
    Compiled compiled;
    size_t inputs;  ///< where its operands start among the addresses
    size_t outputs;
    size_t end;
    Origin origin;
  };

  /// Under AddressSanitizer, a kernel may touch only its own operands and scratch.
  void expose(const Run& run, const Step& step, void (*mark)(const void*, size_t)) const;

  size_t tensorBytes_;
  size_t scratchBytes_ = 0;  ///< which end with the pointers to a step's operands
  size_t pointersAt_ = 0;
  std::vector<Step> steps_;
  std::vector<Address> addresses_;
};

}  // namespace regrad::backends
