#pragma once

#include <vector>

#include "plan/backend.hpp"
#include "plan/fusion.hpp"

// Kernels that follow each other over tensors too large for the cache are run together, on one slab
// after another: a few samples, or a band of one sample's rows. What only they read is then never
// in memory. The slabs depend on the shapes alone, so the bits do not depend on the threads.

namespace regrad::plan {

/// What a step of the kind `slabs` does.
struct Slabs {
  /// The plan of the slabs of one shape. Its results are the step's outputs, in order.
  struct Form {
    Plan plan;
    std::vector<size_t> sources;  ///< for each input of the plan, that of the step
  };
  struct Slab {
    size_t form;
    Ints inputs;  ///< bytes into each input of the step
    Ints outputs;
  };
  /// An output to which each slab gives a part. It has `runs` equal pieces, and each is made from
  /// as many consecutive slabs.
  struct Total {
    size_t output;
    DType dtype;   ///< float32 or float64
    int64_t size;  ///< of a piece
    int64_t runs;
    /// Empty for a sum. Otherwise the output is a mean and the next one a variance, and each slab's
    /// part weighs this much.
    Ints weights;
  };

  std::vector<Form> forms;
  std::vector<Slab> slabs;
  std::vector<Total> totals;
  /// The outputs, each with an input, that may be the same memory.
  std::vector<std::pair<size_t, size_t>> overwrites;
  /// Unless it is empty, runs lower each entry to the time of that step of the `typical` form.
  mutable std::vector<double> seconds;

  size_t typical() const { return slabs[slabs.size() / 2].form; }
};

/// Joins runs of groups where that saves more traffic than it costs.
std::vector<Group> withSlabs(std::vector<Group> groups, const Computation& computation);

/// Plans the slabs of such a group.
Slabs planSlabs(const Group& group, const Backend& backend);

}  // namespace regrad::plan
