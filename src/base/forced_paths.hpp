#pragma once

#include <cstdint>
#include <set>
#include <string>

// Much of the planner and of the kernels runs only on large tensors. For tests, the environment
// variable REGRAD_FORCE_PATHS lists paths to take at any size, wherever they give right results.

namespace regrad {

enum class Path {
  tables,         ///< masks and other constants that are never made whole
  slabs,          ///< runs of kernels on a few samples at a time
  bands,          ///< or on a few rows of one sample
  remaking,       ///< activations that are computed again for a weight's gradient
  recomputation,  ///< as under a memory limit
  placement,      ///< the arena's largest blocks first
  winograd,
  overlaps,  ///< the forms of a convolution's gradients for few channels
  packing,   ///< operands that are copied into panels
  blocks,    ///< a kernel's work in several blocks
  parts,     ///< a sum in several parts
  threads,
  assembly,  ///< machine code for element-wise chains
  prefetching,
};

/// The paths that one session is forced to take, and those that it took. A back end that can be
/// forced derives from it.
class ForcedPaths {
 public:
  /// Reads the environment. Throws on an unknown name.
  ForcedPaths();

  /// While it lives, the paths, if any, hold for what this thread plans and prepares.
  class Scope {
   public:
    explicit Scope(const ForcedPaths* paths);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const ForcedPaths* outer_;
  };

  /// One for each path that was taken by force since the last call.
  std::set<std::string> takeForcedWarnings();

 private:
  friend bool isForced(Path path);
  friend bool takenByForce(Path path);

  uint32_t forced_ = 0;
  mutable uint32_t taken_ = 0;
};

bool isForced(Path path);
/// The same, but it records the path as taken. It comes last in a condition.
bool takenByForce(Path path);

}  // namespace regrad
