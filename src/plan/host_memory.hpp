#pragma once

#include <cstddef>

namespace regrad::plan {

/// How a back end that computes in the process's own memory uses it. Such a one derives from this.
class HostMemory {
 public:
  /// How it holds the constants of its plans. No choice changes a bit of the results.
  enum class Weights {
    packed,    ///< as its kernels want them, in place of the pages of their file
    inPlace,   ///< where they lie, if they are many, as a backward pass would need a second packing
    streamed,  ///< the same, and a file's pages are resident only while a kernel reads them
  };

  /// Comes before the first plan is loaded.
  void holdWeights(Weights weights) { weights_ = weights; }
  Weights weights() const { return weights_; }

  /// The bytes of the arena, which are given back before a larger one is taken.
  virtual size_t heldArenaBytes() const = 0;

 protected:
  ~HostMemory() = default;

 private:
  Weights weights_ = Weights::packed;
};

}  // namespace regrad::plan
