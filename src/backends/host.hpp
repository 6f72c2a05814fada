#pragma once

#include <map>
#include <memory>

#include "backends/loops.hpp"
#include "backends/schedule.hpp"
#include "plan/backend.hpp"
#include "plan/host_memory.hpp"

namespace regrad::backends {

/// A back end whose kernels are functions on the process's own memory. All of its executables share
/// one arena and one pool of threads.
class HostBackend : public plan::Backend, public plan::HostMemory {
 public:
  explicit HostBackend(int threads) : pool_(threads) {}

  bool hasKernel(const Node& composite) const override { return composite.is(ops::kScan); }
  std::unique_ptr<plan::Executable> load(const plan::Plan& plan) final;

  ThreadPool* hostPool() final { return &pool_; }
  ThreadPool& pool() { return pool_; }
  /// The arena, grown to at least `bytes`. Growing loses its contents.
  std::byte* arena(size_t bytes);
  size_t heldArenaBytes() const final { return arenaBytes_; }

 protected:
  /// Comes before the steps of each plan are compiled.
  virtual void beginLoad(const plan::Plan& /*plan*/) {}
  virtual Compiled compile(const plan::Step& step, const plan::Plan& plan) = 0;
  /// For a step whose input 1 is an input of the plan, the kernels that take that packed, if any.
  virtual std::optional<kernels::Prepacked> prepack(const plan::Step& /*step*/,
                                                    const plan::Plan& /*plan*/) {
    return std::nullopt;
  }

 private:
  Compiled compileStepOrLoop(const plan::Step& step, const plan::Plan& plan);

  /// Plans for different numbers of trips share these, for as long as one of them lives.
  std::map<const Body*, std::weak_ptr<const TripKernels>> trips_;
  ThreadPool pool_;
  std::shared_ptr<std::byte> arena_;
  size_t arenaBytes_ = 0;
};

}  // namespace regrad::backends
