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
  /// Where an input is a constant, this may give from its address the memory to take in its place.
  std::function<std::shared_ptr<const std::byte>(const void*)> pack{};
  size_t packedOperand = 1;
  /// Or the input of the run that it takes as input 1. Such inputs follow those of the plan.
  std::optional<size_t> packedInput{};
  /// Whether it suits every step that is alike (see plan/alike.hpp).
  bool isGeneral = true;
};

/// The kernels of a plan, and where their operands lie. It keeps no state, so that threads can run
/// it at once on memory of their own.
class Schedule {
 public:
  /// `alike` may give for each step the first that is alike, whose kernel it then shares.
  Schedule(const plan::Plan& plan, FunctionRef<Compiled(const plan::Step&)> compile,
           std::span<const size_t> alike = {});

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
    /// Whether each step gives back the pages of mapped files that it has read.
    bool streams = false;
  };
  void run(const Run& run, size_t begin, size_t end) const;

 private:
  struct Address {
    plan::Buffer buffer;
    int64_t offset = 0;
  };
  struct Step {
    size_t kernel;
    size_t inputs;  ///< where its operands start among the addresses
    size_t outputs;
    size_t end;
    const Node* node;  ///< which its errors name
  };

  /// Under AddressSanitizer, a kernel may touch only its own operands and scratch.
  void expose(const Run& run, const Step& step, void (*mark)(const void*, size_t)) const;

  size_t tensorBytes_;
  size_t scratchBytes_ = 0;  ///< which end with the pointers to a step's operands
  size_t pointersAt_ = 0;
  std::vector<Compiled> kernels_;
  std::vector<std::shared_ptr<const std::byte>> packings_;
  std::vector<Step> steps_;
  std::vector<Address> addresses_;
};

}  // namespace regrad::backends
